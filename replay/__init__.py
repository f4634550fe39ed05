"""Reproduces intents from their events: no model is called, and nothing is executed or written."""
