"""The report as HTML that needs no other file and runs no script."""

import re
from datetime import date, datetime
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from brainloop.dashboards.report import charts
from brainloop.domain.sla import duration
from brainloop.domain.sla_views import SlaReport
from brainloop.domain.values import zone_named

_HERE = files(__package__)
# Regions draw the same Han character differently, and a font's default is the Japanese form.
_HAN = {"Asia/Tokyo": "JP", "Asia/Seoul": "KR", "Asia/Taipei": "TC", "Asia/Hong_Kong": "HK"}
_TONES = {True: "met", False: "missed", None: "unknown"}


def html(report: SlaReport) -> str:
    zone = zone_named(report.timezone)

    def local(moment: datetime, seconds: bool = False) -> str:
        at = moment.astimezone(zone)
        return f"{at.day} {at:%b %H:%M}" + (f":{at:%S}" if seconds else "")

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "local": local,
        "duration": duration,
        "tone": _TONES.get,
        "chart": charts.daily,
        "number": lambda it: f"{it:,.1f}".removesuffix(".0"),
        "wrapped": _wrapped,
        "plain": lambda text: text.replace("`", ""),
    }
    as_of = report.as_of.astimezone(zone)
    return environment.from_string(_HERE.joinpath("report.html").read_text("utf-8")).render(
        report=report,
        han=_HAN.get(report.timezone, "SC"),
        style=_HERE.joinpath("report.css").read_text("utf-8"),
        month=f"{date.fromisoformat(report.month + '-01'):%B %Y}",
        as_of=f"{as_of.day} {as_of:%B %Y, %H:%M}",
    )


def _wrapped(text: str) -> Markup:
    """Lets a long id or URL break. `overflow-wrap` would break ordinary words too, in the PDF."""
    pieces = re.sub(r"[!-~]{24}(?=[!-~])", "\\g<0>\0", text.replace("\0", " ")).split("\0")
    return Markup("<wbr>").join(pieces)
