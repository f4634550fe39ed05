"""Reflexes: their firings, verdicts and tuning."""

from brainloop.sdk.area import Area, AsyncArea


class AsyncReflexes(AsyncArea):
    pass


class Reflexes(Area):
    pass
