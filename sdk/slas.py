"""SLA reports and alerts."""

from brainloop.sdk.area import Area, AsyncArea


class AsyncSlas(AsyncArea):
    pass


class Slas(Area):
    pass
