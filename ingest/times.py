"""Moved to `domain.times`."""

from brainloop.domain.times import DateOrder, parse_time

__all__ = ["DateOrder", "parse_time"]
