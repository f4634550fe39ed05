"""Traces, verdicts from outside, and policies drafted from history."""

from brainloop.server.backend import Backend


class Observing(Backend):
    pass
