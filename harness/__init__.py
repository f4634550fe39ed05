"""Executes approved contracts, and reports exactly what happened."""
