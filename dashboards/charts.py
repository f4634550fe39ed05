"""Trends. A click on one leads to the intents of that time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

import streamlit as st
from dateutil.relativedelta import relativedelta

from brainloop.dashboards import address, look
from brainloop.dashboards.figures import Figures
from brainloop.dashboards.visit import Visit, between
from brainloop.domain.values import Object
from brainloop.sdk.wording import figure

# Each bucket, and the longest period that is drawn with it.
_BUCKETS = {
    "minute": timedelta(hours=2),
    "hour": timedelta(days=3),
    "day": timedelta(days=120),
    "week": timedelta(days=730),
    "month": timedelta.max,
}
_FORMATS = {"minute": "%H:%M", "hour": "%b %d %H:%M", "month": "%b %Y"}
_CHANGES = {"apply": ("Policy applied", "#7c3aed"), "roll_back": ("Policy rolled back", "#d97706")}
_AXES = {
    "rate": {"format": ".1~%"},
    "seconds": {"labelExpr": "format(datum.value, ',~r') + ' s'"},
}
_CONFIG = {
    "axis": {"labelColor": look.QUIET, "labelFontSize": 12, "gridColor": "#eef2f7"},
    "view": {"stroke": None},
}


class Trend:
    def __init__(self, visit: Visit, figures: Figures, names: Sequence[str]) -> None:
        self._visit, self._defined = visit, figures.defined
        known = visit.client.period(**visit.filters)
        now = datetime.now(UTC)
        first, last = known.first or now, known.last or now
        self.bucket = next(name for name, most in _BUCKETS.items() if last - first <= most)
        groups = visit.client.kpis(**visit.filters, by=self.bucket, tz=visit.zone.key, only=names)
        self._groups = [(*self._bounds(it["group"]), it) for it in groups]
        until = max((end for _, end, _ in self._groups), default=last)
        self._changes: dict[str, list[Object]] = defaultdict(list)
        for it in visit.client.policy_changes():
            if first < it.at < until and visit.concerns(it.agents):
                self._changes[it.do].append({"at": self._wall(it.at), "version": it.version})

    def __len__(self) -> int:
        return len(self._groups)

    def draw(self, colours: Mapping[str, str]) -> None:
        labels = {name: self._defined[name].label for name in colours}
        unit = self._defined[next(iter(colours))].unit
        points, rows = [], []
        for start, end, group in self._groups:
            left, right = self._wall(start), self._wall(end)
            within = max(start, self._visit.since or start), min(end, self._visit.until or end)
            rows.append(
                {"left": left, "right": right, "When": group["group"].replace("T", " ")}
                | {label: figure(group[name], unit) for name, label in labels.items()}
                | {"link": address.link("intents", **between(*within))}
            )
            points += [
                {"at": (left + right) / 2, "value": group[name], "colour": colour, "n": n}
                for n, (name, colour) in enumerate(colours.items())
                if group[name] is not None
            ]
        if not points:
            return look.show(look.tag("div", "Nothing was measured in this period.", cls="empty"))
        keys = (
            look.tag("span", look.tag("i", cls="dot", style=f"color:{colours[name]}"), label)
            for name, label in labels.items()
        )
        marks = (
            look.tag("span", look.tag("span", "▼", cls="mark", style=f"color:{colour}"), label)
            for label, colour in map(_CHANGES.__getitem__, self._changes)
        )
        look.show(look.tag("div", *keys, *marks, cls="legend"))
        layers = [
            _lines(points, unit, self._x("at")),
            _hover(rows, ["When", *labels.values()], self._x("left")),
            *(layer for do, its in self._changes.items() for layer in _marks(its, *_CHANGES[do])),
        ]
        spec = {"layer": layers, "config": _CONFIG, "background": "transparent"}
        st.vega_lite_chart(spec=spec, height=200, width="stretch")
        return None

    def _x(self, field: str) -> Object:
        axis = {"format": _FORMATS.get(self.bucket, "%b %d"), "tickCount": 5, "grid": False}
        scale = {"type": "utc"}
        return {"field": field, "type": "temporal", "title": None, "scale": scale, "axis": axis}

    def _bounds(self, group: str) -> tuple[datetime, datetime]:
        start = datetime.fromisoformat(f"{group}-01" if self.bucket == "month" else group)
        start = start if start.tzinfo else start.replace(tzinfo=self._visit.zone)
        step: Object = {f"{self.bucket}s": 1}
        return start, start + relativedelta(**step)

    def _wall(self, moment: datetime) -> float:
        """Vega knows only UTC and the browser's zone, so local time is passed off as UTC."""
        return moment.astimezone(self._visit.zone).replace(tzinfo=UTC).timestamp() * 1000


def _lines(points: list[Object], unit: str, x: Object) -> Object:
    y = {"field": "value", "type": "quantitative", "title": None, "scale": {"zero": unit != "rate"}}
    encoding = {
        "x": x,
        "y": y | {"axis": _AXES[unit] | {"tickCount": 4}},
        "color": {"field": "colour", "type": "nominal", "scale": None},
    }
    dot = {"size": 24 if len(points) < 90 else 6}
    layers = [  # the first is wider, so that it shows where the second runs over it
        {
            "transform": [{"filter": f"datum.n == {n}"}],
            "mark": {"type": "line", "point": dot, "strokeJoin": "round", "strokeWidth": width},
        }
        for n, width in enumerate((4.5, 1.8))
    ]
    return {"data": {"values": points}, "encoding": encoding, "layer": layers}


def _hover(rows: list[Object], fields: list[str], x: Object) -> Object:
    """A clear band over each bucket, with its figures and its link."""
    encoding = {
        "x": x,
        "x2": {"field": "right"},
        "tooltip": [{"field": it} for it in fields],
        "href": {"field": "link"},
    }
    mark = {"type": "rect", "color": "transparent", "cursor": "pointer"}
    return {"data": {"values": rows}, "mark": mark, "encoding": encoding}


def _marks(changes: list[Object], label: str, colour: str) -> list[Object]:
    x = {"field": "at", "type": "temporal"}
    rule = {"type": "rule", "color": colour, "strokeDash": [4, 3]}
    flag = {"type": "point", "shape": "triangle-down", "fill": colour, "stroke": None, "y": -5}
    flag |= {"size": 90, "opacity": 1}
    encoding = {"x": x, "tooltip": [{"field": "version", "title": label}]}
    return [{"data": {"values": changes}, "mark": it, "encoding": encoding} for it in (rule, flag)]
