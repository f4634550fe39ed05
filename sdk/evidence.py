"""Proofs, bundles, erasure and archives."""

from brainloop.sdk.area import Area, AsyncArea


class AsyncEvidence(AsyncArea):
    pass


class Evidence(Area):
    pass
