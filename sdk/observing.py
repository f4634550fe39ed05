"""Traces, verdicts from outside, and policies drafted from history."""

from brainloop.sdk.area import Area, AsyncArea


class AsyncObserving(AsyncArea):
    pass


class Observing(Area):
    pass
