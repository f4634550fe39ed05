"""Wires the parts together: the operations, the HTTP API, keys and background work."""
