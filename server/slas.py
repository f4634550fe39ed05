"""SLA reports and alerts."""

from brainloop.server.backend import Backend


class Slas(Backend):
    pass
