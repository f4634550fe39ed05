"""The spans of an observed intent so far. The same spans give the same trace, in any order."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Struct
from rpds import HashTrieMap, HashTrieSet

from brainloop.domain.lifecycle import Ending
from brainloop.domain.spans import Claims, SpanFacts

_DEEPEST = 100  # parents that are followed at most, since a broken trace can have a cycle


class Trace(Struct, frozen=True, kw_only=True):
    spans: HashTrieMap[str, SpanFacts] = HashTrieMap()
    labels: Claims = {}
    start_ns: int | None = None
    end_ns: int = 0
    top: SpanFacts | None = None  # the root, or else what comes nearest to one
    handed_off: bool = False
    covered: HashTrieSet[str] = HashTrieSet()  # ids, arrived or not, with spend further down
    gaps: frozenset[str] = frozenset()  # those of them that have not arrived
    served: tuple[SpanFacts, ...] = ()  # tool calls as the server that ran them saw them
    echoes: frozenset[str] = frozenset()  # repeats that the chain of parents does not prove
    changed: dict[str, bool] = {}  # the spans that the last batch made repeats, or ceased to

    @property
    def incomplete(self) -> bool:
        return not (self.top and self.top.is_root)

    @property
    def ending(self) -> Ending | None:
        """Without a root, a span decides if it lasts from the first start to the last end."""
        top = self.top
        if self.handed_off:
            return "handed_off"
        if top and (top.is_root or (top.start_ns, top.end_ns) == (self.start_ns, self.end_ns)):
            return "failed" if top.failed else "completed"
        return None

    @property
    def governed_by(self) -> str | None:
        return self.labels["governed_by"][-1] if "governed_by" in self.labels else None

    def repeats(self, span: SpanFacts) -> bool:
        """Whether other spans account for its spend, or for its tool call."""
        return span.id in self.echoes or (span.id in self.covered and _can_repeat(span))

    def extended(self, batch: Sequence[SpanFacts], labels: Claims) -> Trace:
        spans = self.spans.update({span.id: span for span in batch})
        covered, gaps = self._covering(batch, spans)
        tops = [it for it in (*batch, self.top) if it and (it.is_root or it.remote or it.wraps)]
        top = max([spans[it.id] for it in tops], key=_outermost, default=None)
        served = self.served + tuple([it for it in batch if it.remote and it.kind == "tool"])
        echoes = frozenset(_served_twice(served, spans))
        if gaps and top and top.is_root:  # until then, gaps are parents that have yet to end
            echoes |= frozenset(_across_gaps(spans, gaps, self.covered.update(covered)))
        trace = Trace(
            spans=spans,
            labels=merged(self.labels, labels),
            start_ns=min(
                filter(None, [self.start_ns, *[it.start_ns for it in batch]]), default=None
            ),
            end_ns=max([self.end_ns, *[it.end_ns or 0 for it in batch]]),
            top=top,
            handed_off=self.handed_off or any(span.hand_off for span in batch),
            covered=self.covered.update(covered),
            gaps=gaps,
            served=served,
            echoes=echoes,
            changed={},
        )
        for key in sorted({*covered, *(self.gaps - gaps), *(echoes ^ self.echoes)}):
            if span := spans.get(key):
                now = trace.repeats(span)
                if now != (key in self.spans and self.repeats(span)):
                    trace.changed[key] = now
        return trace

    def _covering(
        self, batch: Sequence[SpanFacts], spans: HashTrieMap[str, SpanFacts]
    ) -> tuple[set[str], frozenset[str]]:
        """Each span is passed once. A tool stops the climb: its caller's tokens are its own."""
        covered: set[str] = set()
        gaps = set(self.gaps)
        for span in batch:
            climbs = span.spends or (span.id in self.gaps and span.kind != "tool")
            gaps.discard(span.id)
            key = span.parent if climbs else None
            while key and key not in covered and key not in self.covered:
                covered.add(key)
                if (parent := spans.get(key)) is None:
                    gaps.add(key)
                key = parent.parent if parent and parent.kind != "tool" else None
        return covered, frozenset(gaps)


def merged(known: Claims, new: Claims) -> Claims:
    if not known:
        return new
    best = known | {name: min(claim, known.get(name, claim)) for name, claim in new.items()}
    if "subject" in known:  # content is already stored under that subject's key
        best["subject"] = known["subject"]
    return best


def _can_repeat(span: SpanFacts) -> bool:
    return span.spends and span.kind != "tool"


def _outermost(span: SpanFacts) -> tuple[bool, int, int, int, bool, str]:
    return span.is_root, span.place, span.end_ns or 0, -(span.start_ns or 0), span.failed, span.id


def _ancestors(span: SpanFacts, spans: HashTrieMap[str, SpanFacts]) -> Iterator[SpanFacts]:
    for _ in range(_DEEPEST):
        if (parent := spans.get(span.parent or "")) is None:
            return
        yield (span := parent)


def _served_twice(served: Iterable[SpanFacts], spans: HashTrieMap[str, SpanFacts]) -> Iterator[str]:
    for span in served:
        callers = islice((it for it in _ancestors(span, spans) if it.kind == "tool"), 1)
        if any(caller.name == span.name for caller in callers):
            yield span.id


def _across_gaps(
    spans: HashTrieMap[str, SpanFacts], gaps: frozenset[str], covered: HashTrieSet[str]
) -> Iterator[str]:
    """Where a parent was lost, time stands in for it.

    A span that is joined to the root repeats spend that is cut off from it and began while it
    ran. A model's span must also have the same counts, since calls can run side by side.
    """
    cut_off: dict[object, list[int]] = {}
    joined = []
    for span in spans.values():
        if _can_repeat(span) and span.id not in covered:
            *_, last = span, *_ancestors(span, spans)
            if last.parent in gaps:
                for key in (None, (span.input_tokens, span.output_tokens)):
                    cut_off.setdefault(key, []).append(span.start_ns or 0)
            else:
                joined.append(span)
    for starts in cut_off.values():
        starts.sort()
    for span in joined:
        counts = (span.input_tokens, span.output_tokens) if span.kind == "model" else None
        starts = cut_off.get(counts, [])
        first = bisect_left(starts, span.start_ns or 0)
        if first < len(starts) and starts[first] <= (span.end_ns or 0):
            yield span.id
