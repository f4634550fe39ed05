"""Reflexes: their firings, verdicts and tuning."""

from brainloop.server.backend import Backend


class Reflexes(Backend):
    pass
