"""KPIs as tiles, bars and cells. Each explains itself, and leads to the intents behind it."""

from collections.abc import Iterable, Mapping, Sequence

from markupsafe import Markup

from brainloop.dashboards import address, look
from brainloop.dashboards.look import tag
from brainloop.dashboards.visit import Visit
from brainloop.domain.figures import IntentRow
from brainloop.domain.values import Object
from brainloop.sdk.wording import UNKNOWN, change, figure

# Where a figure leads, unless to the intents that count in it.
_LEADS_TO: dict[str, Object] = {
    "intents": {},
    "latency_p95_s": {},
    "reported_success_rate": {"having": "completed"},
    "verified_success_rate": {"having": "completed_right"},
    "false_success_rate": {"having": "false_successes"},
    "wrong_rate": {"verdict": "wrong"},
    "action_failure_rate": {"having": "action_failures"},
    "action_false_success_rate": {"having": "action_false_successes"},
}


class Figures:
    def __init__(
        self, visit: Visit, names: Sequence[str] = (), compared: Sequence[str] = ()
    ) -> None:
        """With no names, every KPI. Those `compared` are read for the period before too."""
        client, previous = visit.client, visit.previous
        self.defined = {it.name: it for it in client.kpi_definitions()}
        self.now: Object = client.kpis(**visit.filters, only=[*compared, *names])
        self._before: Object = {}
        if previous and compared:
            self._before = client.kpis(**previous, only=["intents", *compared])

    def __getitem__(self, name: str) -> str:
        return figure(self.now[name], self.defined[name].unit)

    def label(self, name: str, text: str | None = None) -> Markup:
        return look.explained(text or self.defined[name].label, self.defined[name].meaning)

    def link(self, name: str, **narrower: object) -> str:
        kpi = self.defined[name]
        if kpi.section == "Reflexes":  # they belong to no intent
            return address.link("actions")
        picks = _LEADS_TO.get(name, {"having": name if kpi.listable else None})
        order = "slowest" if kpi.unit == "seconds" else None
        return address.link("intents", **picks, **narrower, order=order)

    def groups(self, by: str, groups: Sequence[Object], heads: Mapping[str, str | None]) -> None:
        """A row for each group. A column that nothing measured is left out."""
        names = [name for name in heads if any(it[name] is not None for it in groups)]

        def cell(row: Object, name: str) -> Markup:
            text = figure(row[name], self.defined[name].unit)
            href = self.link(name, **{by: row["group"]})
            return look.linked(text, href, "plain") if row[name] else tag("span", text, cls="quiet")

        rows = (
            (
                tag("a", it["group"], href=address.link("intents", **{by: it["group"]})),
                *(cell(it, name) for name in names),
            )
            for it in groups
        )
        labels = [by.capitalize(), *(self.label(name, heads[name]) for name in names)]
        look.show(look.table(labels, rows, "l" + "r" * len(names)))

    def tiles(self, notes: Mapping[str, str]) -> None:
        tiles = (
            tag(
                "a",
                tag("div", self.label(name)),
                tag("div", self[name], cls="value"),
                self._change(name),
                tag("div", note, cls="quiet small"),
                href=self.link(name),
                cls="tile",
            )
            for name, note in notes.items()
        )
        look.show(tag("div", *tiles, cls="tiles"))

    def bars(self, tones: Mapping[str, str], nothing: str, **labels: str) -> None:
        rows = [
            (self.label(name, labels.get(name)), self.now[name], self[name], tone, self.link(name))
            for name, tone in tones.items()
            if self.now[name] is not None
        ]
        show_bars(rows, nothing, 1 if self.defined[next(iter(tones))].unit == "rate" else None)

    def every(self) -> None:
        sections: dict[str, list[tuple[object, ...]]] = {}
        for name, kpi in self.defined.items():
            if kpi.unit != "counts":
                value = look.linked(self[name], self.link(name) if self.now[name] else None)
                sections.setdefault(kpi.section, []).append((self.label(name), value))
        cards = (
            tag("section", look.table((tag("h2", title), ""), rows, "lr"))
            for title, rows in sections.items()
        )
        look.show(tag("div", *cards, cls="sections"))

    def tally(self, name: str, tone: str, leads_by: str) -> list[look.Bar]:
        return [
            (key, n, f"{n:,}", tone, address.link("intents", **{leads_by: key}))
            for key, n in self.now[name].items()
        ]

    def _change(self, name: str) -> Markup | None:
        if not self._before.get("intents"):
            return None
        kpi = self.defined[name]
        words, tone = change(self.now[name], self._before[name], kpi.unit, kpi.better)
        return tag("div", words, cls=f"small {tone}", title="Against the period before")


def top(rows: Iterable[look.Bar], most: int = 7) -> list[look.Bar]:
    return sorted(rows, key=lambda it: -it[1])[:most]


def show_bars(rows: Sequence[look.Bar], nothing: str, whole: float | None = None) -> None:
    look.show(look.bars(rows, whole) if rows else tag("div", nothing, cls="empty"))


def no_intents(visit: Visit) -> None:
    if visit.client.intents(limit=1, fresh=visit.fresh):
        wider = address.here(period="all", since=None, until=None, agent=None)
        everything = tag("a", "Show all agents, over all time", href=wider)
        look.empty("No intents match these filters", everything)
    else:
        demo, logs = tag("code", "brainloop demo"), tag("code", "brainloop import FILE")
        look.empty("No intents yet", "Try ", demo, ", or bring your own logs with ", logs, ".")


def to_incident(intent_id: str, text: object = None, **params: object) -> Markup:
    return tag("a", text or intent_id, href=address.link("incident", intent=intent_id, **params))


def intent_table(visit: Visit, rows: Sequence[IntentRow]) -> None:
    cells = (
        (
            tag("span", to_incident(it.id, look.cut(it.goal, 200)), title=look.cut(it.goal, 500)),
            look.state_pill(it.state, it.observed),
            look.verdict_pill(it.state, it.verdict) or tag("span", UNKNOWN, cls="quiet"),
            it.agent,
            tag("span", look.cut(it.id, 24), cls="mono quiet", title=it.id),
            f"{it.actions:,}",
            figure(it.latency_s, "seconds"),
            visit.when(it.started_at, "%Y-%m-%d %H:%M"),
        )
        for it in rows
    )
    heads = ("Goal", "State", "Verdict", "Agent", "ID", "Actions", "Latency", "Started")
    look.show(look.table(heads, cells, "wllllrrr"))
