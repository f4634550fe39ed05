"""The geometry of the daily charts. The template draws it."""

from math import floor, log10

from msgspec import Struct

from brainloop.domain.sla_views import ObjectiveResult


class Bar(Struct):
    day: int
    height: float  # as a percentage of the plot's; so are the others
    over: bool
    counted: bool
    title: str


class Chart(Struct):
    caption: str
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    limit: float | None


def daily(objective: ObjectiveResult) -> Chart:
    """Bars show what went wrong, from zero: a day at 99.2% and one at 100% look alike otherwise."""
    downtime = objective.kpi == "downtime"
    unit = " min" if downtime else "%"
    allowed = 100 * (1 - objective.limit if objective.at_least else objective.limit)
    limit = objective.limit if downtime else round(allowed, 9)
    values = [
        (it.total - it.good) / (60 if downtime else (it.total or 1) / 100) for it in objective.days
    ]
    top = _round_up(max(*values, limit * 1.1) or 1)
    top = top if downtime else min(top, 100)
    bars = [
        Bar(
            day=it.day.day,
            height=max(100 * value / top, 2) if value else 0,
            over=round(value, 9) > limit,
            counted=bool(value or (it.total and not it.unwatched_s)),
            title=f"{it.day}: {value:.3g}{unit}" if it.total else f"{it.day}: nothing counted",
        )
        for it, value in zip(objective.days, values, strict=True)
    ]
    what = "Minutes down" if downtime else "Share that fell short"
    line = "the whole month's allowance" if downtime else "the allowance"
    return Chart(
        caption=f"{what}, by day. The dashed line is {line}, {limit:g}{unit}.",
        bars=bars,
        ticks=[(100 * part, f"{top * part:,g}{unit}") for part in (0, 0.5, 1)],
        limit=100 * limit / top,
    )


def _round_up(value: float) -> float:
    scale: float = 10.0 ** floor(log10(value))
    return next(step * scale for step in (1, 2, 3, 4, 6, 8, 10) if step * scale >= value)
