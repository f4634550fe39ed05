"""KPI queries as the record grows: `overview.py [MILLIONS_OF_EVENTS] [--keep FOLDER]`.

The demo's agents run for real. Their events are then copied under new ids and earlier times, and
go through the real projection, one day of history after another; one intent in a hundred gets its
last event at the very end. The store gets only the copies that pages read from it: those that went
wrong or still wait. Queries go through the SDK to the embedded engine, started anew at each size.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from statistics import median

import clickhouse_connect
from eventsourcing.persistence import StoredEvent
from msgspec.structs import replace

import brainloop
from brainloop.domain.envelope import Head, seal, unseal
from brainloop.domain.values import SECOND, from_ns
from brainloop.projections import tables
from brainloop.projections.embedded import home_of
from brainloop.store.opening import open_recorder
from brainloop.store.settings import settings_from

ROOT = Path(__file__).parent.parent
DAY_NS = 86_400 * SECOND
EVENTS_A_DAY, BATCH, ROUNDS = 100_000, 25_000, 7
HEADLINE = (
    *("intents", "reported_success_rate", "verified_success_rate", "false_success_rate"),
    *("wrong_rate", "latency_p95_s"),
)
OVERVIEW = (
    *HEADLINE,
    *("verified", "false_success_rate_low", "false_success_rate_high", "latency_p50_s"),
    *("brain_mean_s", "loop_mean_s", "harness_mean_s", "people_mean_s", "completed"),
    *("completed_right", "false_successes", "completed_unverified", "failed", "handed_off"),
    *("cancelled", "open", "error_codes", "rejections_by_code"),
)
TREND = ("reported_success_rate", "verified_success_rate", "latency_p50_s", "latency_p95_s")

# An event's bytes with a hole for the copy's name and for each time, and those times as offsets.
Template = tuple[bytes, list[int]]


def real_intents(folder: Path) -> list[list[Template]]:
    command = [Path(sys.executable).with_name("brainloop"), "demo", "--no-serve", "--data", folder]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with closing(open_recorder(settings_from(folder))) as recorder:
        _, events = recorder.log(0, 10**6, 10**10)
    intents: dict[bytes, list[Template]] = {}
    times = re.compile(rb'(?<=_ns":)\d{19}')
    for data in events:
        if stream := re.search(rb'"stream":"intent/([^"]*)".*?"opened_ns":(\d+)', data):
            # The one time that is not in nanoseconds would tie every copy to the original's day.
            text = re.sub(rb',"requested_at":"[^"]*"', b"", data).replace(b"%", b"%%")
            text = times.sub(b"%d", text).replace(b'"intent/', b'"intent/%d-', 1)
            offsets = [int(it) - int(stream[2]) for it in times.findall(data)]
            intents.setdefault(stream[1], []).append((text, offsets))
    return list(intents.values())


def resealed(events: list[bytes]) -> Iterator[StoredEvent]:
    previous = None
    for old in map(unseal, events):
        fields = {name: getattr(old.head, name) for name in Head.__struct_fields__}
        named = {} if previous else {"id": old.head.stream.partition("/")[2]}
        new = seal(Head(**fields | {"prev": previous}), replace(old.event, **named), "0")
        previous = new.hash
        yield StoredEvent(new.originator_id, new.head.version, new.head.type, new.data)


def fill(folder: Path, intents: list[list[Template]], first_ns: int, done: int, size: int) -> float:
    """Adds events until there are `size` copies. Returns the events projected in a CPU second."""
    path = home_of(settings_from(folder)) / "data"
    clickhouse = clickhouse_connect.get_client(
        interface="chdb", path=str(path), settings=tables.SETTINGS
    )
    batch, late, troubled, count, copy, cpu_s = [], [], [], done, done, 0.0
    while count < size:
        opened_ns, events = first_ns + count * DAY_NS // EVENTS_A_DAY, intents[copy % len(intents)]
        copied = [text % (count, *[opened_ns + it for it in at]) for text, at in events]
        batch += [(1, data) for data in copied]
        if b'"verdict":"wrong"' in copied[-1] or b'"state":"completed"' not in copied[-1]:
            troubled += resealed(copied)
        count, copy = count + len(events), copy + 1
        if copy % 100 == 0:  # as late verdicts do, these leave old rows to be set aside in a query
            late.append(batch.pop())
        if count >= size:
            batch += late
        if len(batch) >= BATCH or count >= size:
            before = time.process_time()  # merges in the background count too
            tables.project(clickhouse, batch)
            cpu_s, batch = cpu_s + time.process_time() - before, []
    while clickhouse.command("SELECT count() FROM system.merges"):
        time.sleep(0.2)
    clickhouse.close()
    with closing(open_recorder(settings_from(folder))) as recorder:
        recorder.insert_events(troubled)
    return (count - done) / cpu_s


def queries(client: brainloop.Client, now_ns: int) -> dict[str, Callable[[], object]]:
    now = from_ns(now_ns)
    day = {"since": now - timedelta(days=1), "until": now}
    sla = {"file": ROOT / "examples" / "inspection.sla.yaml", "month": f"{day['since']:%Y-%m}"}
    return {
        "Overview, all time": lambda: client.kpis(only=OVERVIEW),
        "Overview, last day": lambda: client.kpis(only=OVERVIEW, **day),
        "Trend by day, all time": lambda: client.kpis(only=TREND, by="day"),
        "Every KPI, all time": client.kpis,
        "Every KPI, last day": lambda: client.kpis(**day),
        "p99 by action, all time": lambda: client.kpis(only=["action_p99_s"], by="action"),
        "Versions of actions": client.action_versions,
        "Latest false successes": lambda: client.intents(false_success=True),
        "Newest intents": client.intents,
        "Search, last day": lambda: client.intents(search="车门", **day),
        "SLA budgets": lambda: client.sla_budgets(**sla),
        "SLA report": lambda: client.sla_report(**sla),
    }


def milliseconds(query: Callable[[], object]) -> str:
    query()
    taken = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        query()
        taken.append((time.perf_counter() - start) * 1000)
    return f"{median(taken):,.0f} ms ({min(taken):,.0f}–{max(taken):,.0f})"


def measure(folder: Path, events: int) -> None:
    intents = real_intents(folder)
    # The copies end before the demo's own two months begin, so that a day holds copies alone.
    first_ns = time.time_ns() - 100 * DAY_NS - events * DAY_NS // EVENTS_A_DAY
    sizes, rows = (events // 10, events), {}
    for done, size in zip((0, *sizes), sizes, strict=False):
        with brainloop.open(folder) as client:
            client.kpis(only=["intents"])
        rate = fill(folder, intents, first_ns, done, size)
        with brainloop.open(folder) as client:
            cells = {"Intents": f"{client.count_intents():,}"}
            cells["Projection, events a CPU second"] = f"{rate:,.0f}"
            for name, query in queries(client, first_ns + size * DAY_NS // EVENTS_A_DAY).items():
                cells[name] = milliseconds(query)
        for name, cell in cells.items():
            rows.setdefault(name, []).append(cell)
    print(f"| | {' | '.join(f'{size:,} events' for size in sizes)} |\n|---|---|---|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", type=float, nargs="?", default=10)
    parser.add_argument("--keep", type=Path, help="A new data folder, to time pages on afterwards.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench-") as scratch:
        measure(given.keep or Path(scratch), int(given.millions * 1e6))
