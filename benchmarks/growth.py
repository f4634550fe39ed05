"""Shapes that nothing was tuned to, and the store as it grows: `growth.py [MILLIONS_OF_EVENTS]`.

Below 10 million, the shapes shrink in proportion. The store is measured at a tenth of the size and
at the whole. It is filled with one real intent's events, sealed again under random ids, and they
replay like any others. ClickHouse gets none of the fill: overview.py measures it at that size.
"""

import re
import sqlite3
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from hashlib import sha256
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec
import workload
from steps_brainloop import POLICY

import brainloop
from brainloop import Briefing, Client, Harness, StepDecision
from brainloop.domain.commands import Intent
from brainloop.domain.envelope import Recorded, unseal
from brainloop.domain.events import Ruling
from brainloop.domain.requests import Item
from brainloop.domain.ruling import action_id_of
from tests.support import BRAINLOOP, Server

ROOT = Path(__file__).parent.parent
# Beside the checkout, since the temporary folder may be in memory, where a sync is free.
scratch = partial(TemporaryDirectory, dir=ROOT, prefix=".bench-")

RULE = '  - {{id: r{0}, deny: params.amount > {0}e6 && params.order != "W{0}"}}\n'
COUNTS_RESULTS = "done_when: size(results.act) > 0\n"
READS_RESULTS = "  - {id: past, deny: 'size(results.act) > 0 && results.act[0].done < 0'}\n"
ON_ONE_INTENT = (
    *("show first", "explain first", "diff first second", "replay first"),
    *(f"what-if first --policy {POLICY}", "export first -o bundle.json", "verdict first right"),
    *("checkpoint", "keys list", "policy list", "alerts"),
)
ON_ALL = ("verify", "replay --all", f"backtest {POLICY}", "backup all.backup")
ON_ALL += (
    "restore --from all.backup --data restored",
    "archive --before 2100-01-01 --data restored",
)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def p99(values: list[float]) -> float:
    return sorted(values)[int(len(values) * 0.99)]


def run(client: Client, steps: int = 10, output: str = "", **fields: object) -> list[float]:
    """One intent, and the seconds that each of its steps took."""
    harness, marks = Harness(), []
    harness.add("act", (lambda **_: output) if output else workload.act)

    def brain(briefing: Briefing) -> StepDecision:
        marks.append(time.perf_counter())
        if len(marks) > steps:
            return briefing.finish(reason="All steps are done.")
        return briefing.act("act", workload.params_of(len(marks) % 10), reason="It is next.")

    fields = {"id": uuid.uuid4().hex, "agent": "a", **fields}
    ended = client.run("Some steps", brain=brain, harness=harness, **fields)
    if (ended.state, len(ended.done)) != ("completed", steps):
        raise SystemExit(f"An intent is {ended.state} after {len(ended.done)} steps of {steps}")
    return [end - start for start, end in pairwise(marks)]


def shape(name: str, work: Callable[[Client], list[float]], rules: str = "") -> None:
    """Afterwards: the time to open the folder again and read the intent `it`."""
    with scratch() as folder:
        (policy := Path(folder, "policy.yaml")).write_text(POLICY.read_text() + rules)
        with brainloop.open(folder) as client:
            client.apply_policy(policy)
            took = work(client)
        start = time.perf_counter()
        with brainloop.open(folder) as client:
            client.intent("it")
            again = time.perf_counter() - start
    tenth = max(1, len(took) // 10)
    seconds = (median(took[:tenth]), median(took[-tenth:]), p99(took), again)
    print(f"| {name} | {' | '.join(f'{it * 1000:,.2f}' for it in seconds)} |", flush=True)


def among_open(count: int, client: Client) -> list[float]:
    """Each has a deadline, and so a timer."""
    took = run(client, id="it")
    for _ in range(count // 500):
        fields = {"goal": "Wait", "agent": "a", "deadline": "2199-01-01T00:00:00Z"}
        intents = (msgspec.convert({"id": uuid.uuid4().hex, **fields}, Intent) for _ in range(500))
        bodies = map(msgspec.Raw, map(msgspec.json.encode, intents))
        if any(it.problem for it in client.send_all([Item(type="intent", body=b) for b in bodies])):
            raise SystemExit("An intent was not opened")
        took += run(client)
    return took


def tagged(count: int, notes: list[str], client: Client) -> list[float]:
    took = run(client, 1, id="it")
    for n in range(count):
        took += run(client, 1, tags={"ticket": f"T{n}", f"name{n}": "yes"})
    client.count_intents()  # the projection catches up
    by_tag = timed(lambda: client.kpis(by="tag:ticket", only="intents,latency_p95_s"))
    one = timed(lambda: client.intents(tag=["ticket=T1"]))
    notes.append(f"KPIs by that tag take {by_tag:.2f} s, and a list of one value {one:.2f} s.")
    return took


def shapes(scale: float) -> None:
    steps, intents, notes = int(10_000 * scale), int(100_000 * scale), list[str]()
    print("| Shape | A step at first, ms | At last | p99 | Open again, and read an intent |")
    print("|---|---|---|---|---|")
    long = partial(run, steps=steps, id="it")
    shape(f"An intent of {steps:,} steps", long, COUNTS_RESULTS)
    shape("The same, with a rule that reads `results`", long, READS_RESULTS)
    rules = "".join(map(RULE.format, range(1, 500)))
    shape("500 rules on one action", partial(run, steps=100, id="it"), rules)
    output = "".join(uuid.uuid4().hex + " " for _ in range(10**6 // 33))
    shape("50 outputs of 1 MB", partial(run, steps=50, output=output, id="it"))
    shape(f"Up to {intents:,} open intents", partial(among_open, intents))
    shape(f"Up to {steps:,} distinct tags", partial(tagged, steps, notes))
    print("", *notes, "", sep="\n")


def copier(events: list[Recorded]) -> Callable[[], Iterator[tuple[str, int, str, bytes]]]:
    """Gives the rows of a new copy at each call. `seal` itself would take three times as long."""
    first = events[0].head
    old_id = first.stream.partition("/")[2]
    rulings = [it.event for it in events if isinstance(it.event, Ruling) and it.event.contracts]
    old_names = [old_id, *(it.contracts[0].action_id for it in rulings)]

    def with_holes(recorded: Recorded) -> list[bytes]:
        text = recorded.data.replace(b"%", b"%%")
        for name in old_names:
            text = text.replace(name.encode(), b"%%(%b)b" % name.encode())
        text = re.sub(rb'"(prev|content_hash)":"\w{64}"', rb'"\1":"%(\1)b"', text)
        return re.split(rb',"hash":"\w{64}"(?:,"salt":"(\w+)","content":)?', text[:-1])

    templates = [(it.head.version, it.head.type, *with_holes(it)) for it in events]
    holes = [name.encode() for name in old_names]

    def copy() -> Iterator[tuple[str, int, str, bytes]]:
        new_id = uuid.uuid4().hex
        names = [new_id, *(action_id_of(first.opened_ns, new_id, it.step, 0) for it in rulings)]
        values, stream = (
            dict(zip(holes, map(str.encode, names), strict=True)),
            f"default/intent/{new_id}",
        )
        for version, kind, head, salt, content in templates:
            tail = b"}"
            if salt:
                filled = content % values
                values[b"content_hash"] = sha256(salt + filled).hexdigest().encode()
                tail = b',"salt":"%b","content":%b}' % (salt, filled)
            filled = head % values
            own = values[b"prev"] = sha256(filled).hexdigest().encode()
            yield stream, version, kind, b'%b,"hash":"%b"%b' % (filled, own, tail)

    return copy


def fill(folder: str, size: int) -> None:
    """Straight into the table, with no journal."""
    with closing(sqlite3.connect(Path(folder, "events.sqlite"))) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000")
        query = "SELECT state FROM stored_events WHERE originator_id = 'default/intent/pattern-0'"
        events = [unseal(row[0]) for row in database.execute(query)]
        [(held,)] = database.execute("SELECT max(rowid) FROM stored_events")
        copy = copier(events)
        rows = (row for _ in range((size - held) // len(events)) for row in copy())
        with database:
            database.executemany("INSERT INTO stored_events VALUES (?, ?, ?, ?)", rows)


def writing(folder: str) -> dict[str, str]:
    """In a process of its own, so that the memory is that of these steps."""
    figures, start = {}, time.perf_counter()
    with brainloop.open(folder) as client:
        figures["Open the folder, ms"] = f"{(time.perf_counter() - start) * 1000:,.0f}"
        for agents, intents in ((1, 300), (32, 800)):
            start = time.perf_counter()
            with ThreadPoolExecutor(agents) as pool:
                took = [it for its in pool.map(run, [client] * intents) for it in its]
            rate = len(took) / (time.perf_counter() - start)
            figures[f"Steps a second, {agents} at once"] = f"{rate:,.0f}"
            figures[f"p99 of a step, {agents} at once, ms"] = f"{p99(took) * 1000:,.1f}"
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return figures | {"Peak memory of that process, MB": f"{int(peak) / 1024:,.0f}"}


def command(folder: str, line: str) -> float:
    arguments = [BRAINLOOP, "--data", folder, *line.split()]
    return timed(
        lambda: subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    )


def label(line: str) -> str:
    return f"`brainloop {line.replace(str(POLICY), 'POLICY')}`"


def measure(folder: str, size: int, *, whole_log: bool) -> dict[str, str]:
    fill(folder, size)
    figures = {"Sign the fill, s": f"{command(folder, 'checkpoint'):,.1f}"}
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        figures |= apart.submit(writing, folder).result()
    for line in ("--help", *ON_ONE_INTENT):
        figures[f"{label(line)}, ms"] = f"{command(folder, line) * 1000:,.0f}"
    start = time.perf_counter()
    with Server(folder):
        figures["`brainloop up` until ready, ms"] = f"{(time.perf_counter() - start) * 1000:,.0f}"
    figures["The store, GB"] = f"{Path(folder, 'events.sqlite').stat().st_size / 1e9:.2f}"
    for line in ON_ALL if whole_log else ():
        figures[f"{label(line)}, s"] = f"{command(folder, line):,.1f}"
    return figures


def growth(size: int) -> None:
    """What reads every event is timed at the smaller size only: it takes too long."""
    with scratch() as folder:
        with brainloop.open(folder) as client:
            client.apply_policy(POLICY)
            for name in ("pattern-0", "first", "second"):
                run(client, id=name)
        small = measure(folder, size // 10, whole_log=True)
        large = measure(folder, size, whole_log=False)
    print(f"| | {size // 10:,} events | {size:,} events |\n|---|---|---|")
    for name, value in small.items():
        print(f"| {name} | {value} | {large.get(name, '')} |")


if __name__ == "__main__":
    millions = float(sys.argv[1]) if len(sys.argv) > 1 else 10
    shapes(min(1, millions / 10))
    growth(int(millions * 10**6))
