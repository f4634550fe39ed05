"""Proofs, bundles, erasure and archives."""

from brainloop.server.backend import Backend


class Evidence(Backend):
    pass
