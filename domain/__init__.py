"""Contracts, events, policy and the Loop. Pure: time, ids and model output arrive as data."""
