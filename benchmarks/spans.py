"""OTLP spans a second until all can be queried, beside MLflow's server. `--small` is a trial run.

Both sides get the same bytes from the same sender, and each is warmed up before it is timed.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import psutil
import urllib3
from spans_workload import PER_REQUEST, actions_in, requests

import brainloop

HERE = Path(__file__).parent
MLFLOW = os.environ.get("MLFLOW", HERE.parent / ".peers-mlflow" / "bin" / "mlflow")
SMALL = "--small" in sys.argv
ROUNDS, FLOOD, PEER_FLOOD = (1, 10_000, 1000) if SMALL else (3, 100_000, 10_000)
WARM_UP, SENDERS, REST_S = 2000, 4, 3
OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}

Figures = dict[str, float]
http = urllib3.PoolManager(maxsize=SENDERS, retries=False, timeout=600)


class Side:
    """A server on loopback, in a folder of its own."""

    headers: dict[str, str]

    def __init__(self, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.url, self.sent = folder, f"http://127.0.0.1:{self.port}", 0

    def command(self) -> list[Any]:
        raise NotImplementedError

    def queryable(self) -> int:
        """Tool spans."""
        raise NotImplementedError

    def p99_by_action(self) -> object:
        raise NotImplementedError

    def flood(self, bodies: list[bytes], actions: int, senders: int = SENDERS) -> float:
        def send(body: bytes) -> None:
            headers = self.headers | {"Content-Type": "application/x-protobuf"}
            reply = http.request("POST", f"{self.url}/v1/traces", body=body, headers=headers)
            if reply.status != 200:
                raise RuntimeError(reply.data)

        self.sent += actions
        began = time.perf_counter()
        with ThreadPoolExecutor(senders) as pool:
            list(pool.map(send, bodies))
        while self.queryable() < self.sent:
            time.sleep(0.01)
        return len(bodies) * PER_REQUEST / (time.perf_counter() - began)

    def ask(self, method: str, path: str, **options: Any) -> Any:
        reply = http.request(method, self.url + path, headers=self.headers, **options)
        if reply.status != 200:
            raise RuntimeError(reply.data)
        return json.loads(reply.data)


class BrainLoop(Side):
    def command(self) -> list[Any]:
        with brainloop.open(self.folder) as client:
            client.apply_policy(HERE / "steps.policy.yaml")
            self.key = client.create_key("benchmark", "admin").key
        self.headers = {"Authorization": f"Bearer {self.key}"}
        program = Path(sys.executable).with_name("brainloop")
        return [program, "up", "--no-dashboard", "--data", self.folder, "--port", self.port]

    def queryable(self) -> int:
        return int(self.ask("GET", "/v1/kpis?agent=support&only=actions")["actions"])

    def p99_by_action(self) -> object:
        return self.ask("GET", "/v1/kpis?by=action&only=action_p99_s")

    def ruling_p99_ms(self, going: Callable[[], bool]) -> float:
        waits = []
        action = brainloop.ActionRequest(
            action_type="act", params={"order": "W1", "amount": 1, "note": ""}
        )
        step = brainloop.StepDecision(kind="act", reason="It is next.", actions=(action,))
        with brainloop.Client(self.url, self.key) as client:
            while going() or len(waits) < 200:
                intent = client.open_intent("One step", agent="governed")
                began = time.perf_counter()
                client.propose(intent.id, step)
                waits.append(time.perf_counter() - began)
                time.sleep(0.005)
        return quantiles(waits, n=100)[-1] * 1000


class Mlflow(Side):
    workers = 1

    def command(self) -> list[Any]:
        self.headers = {"x-mlflow-experiment-id": "0"}
        store = ("--backend-store-uri", f"sqlite:///{self.folder}/mlflow.db")
        address = ("--host", "127.0.0.1", "--port", self.port)
        return [MLFLOW, "server", *address, "--workers", self.workers, *store]

    def queryable(self) -> int:
        points = self._metric("span_count", {"aggregation_type": "COUNT"}, "span_name")
        tools = [it for it in points if it["dimensions"]["span_name"].startswith("execute_tool")]
        return int(sum(it["values"]["COUNT"] for it in tools))

    def p99_by_action(self) -> object:
        p99 = {"aggregation_type": "PERCENTILE", "percentile_value": 99}
        return self._metric("latency", p99, "span_name")

    def _metric(self, name: str, aggregation: dict[str, Any], by: str) -> list[Any]:
        query = {"experiment_ids": ["0"], "view_type": "SPANS", "metric_name": name}
        query |= {"aggregations": [aggregation], "dimensions": [by]}
        return list(
            self.ask("POST", "/api/3.0/mlflow/traces/metrics", json=query).get("data_points", [])
        )


class MlflowOnTwo(Mlflow):
    workers = 2


@contextmanager
def running(kind: type[Side], figures: Figures) -> Iterator[tuple[Any, psutil.Process]]:
    # Beside the checkout, since the temporary folder may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=HERE.parent, prefix=".bench-") as folder:
        side = kind(Path(folder))
        command, began = list(map(str, side.command())), time.perf_counter()
        env = os.environ | OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        quiet = subprocess.DEVNULL
        server = psutil.Popen(command, cwd=folder, env=env, stdout=quiet, stderr=quiet)
        try:
            while "start" not in figures:
                if server.poll() is not None:
                    raise RuntimeError(f"{command[0]} ended before it was ready")
                time.sleep(0.02)
                with suppress(urllib3.exceptions.HTTPError):
                    side.queryable()
                    figures["start"] = time.perf_counter() - began
            side.flood(requests(WARM_UP), actions_in(WARM_UP, 10))
            yield side, server
        finally:
            family = [server, *server.children(recursive=True)]
            server.terminate()
            for process in psutil.wait_procs(family, 15)[1]:
                process.kill()
        if "spans" in figures:
            size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
            figures["disk"] = size / figures["spans"]


def measure(kind: type[Side], spans: int) -> Figures:
    figures: Figures = {}
    with running(kind, figures) as (side, server):
        family = [server, *server.children(recursive=True)]
        first = min(spans, 10_000 - WARM_UP)
        figures["alone"] = side.flood(requests(first), actions_in(first, 10), senders=1)
        time.sleep(REST_S)
        memory = [it.memory_full_info() for it in family]
        figures["memory"] = sum(it.pss for it in memory) / 1e6
        figures["heap"] = sum(it.rss - it.shared for it in memory) / 1e6
        figures["rate"], figures["cpu"] = rate_and_cpu(side, family, spans, 10)
        figures["query"] = median(timed(side.p99_by_action) for _ in range(7)) * 1000
        figures["spans"] = WARM_UP + first + spans
    return figures


def rate_and_cpu(
    side: Side, family: list[psutil.Process], spans: int, per_trace: int
) -> tuple[float, float]:
    bodies, before = requests(spans, per_trace), cpu_seconds(family)
    rate = side.flood(bodies, actions_in(spans, per_trace))
    return rate, (cpu_seconds(family) - before) / spans * 1e6


def measure_peer() -> Figures:
    """With one worker, and at the rate of two if that is higher."""
    one, two = (measure(kind, PEER_FLOOD) for kind in (Mlflow, MlflowOnTwo))
    return one | {"rate": max(one["rate"], two["rate"])}


def measure_shapes() -> Figures:
    figures: Figures = {}
    with running(BrainLoop, figures) as (side, server), ThreadPoolExecutor(1) as pool:
        family = [server, *server.children(recursive=True)]
        spans = max(FLOOD // 3 // 10_000, 1) * 10_000
        for size in (100, 10_000):
            figures[f"of {size}"], figures[f"cpu {size}"] = rate_and_cpu(side, family, spans, size)
        figures["idle"] = side.ruling_p99_ms(lambda: False)
        flood = pool.submit(side.flood, requests(spans), actions_in(spans, 10))
        figures["flooded"] = side.ruling_p99_ms(lambda: not flood.done())
        flood.result()
        side.headers["BrainLoop-Subject"] = "user.id"
        figures["encrypted"], _ = rate_and_cpu(side, family, spans, 10)
    return figures


def cpu_seconds(family: list[psutil.Process]) -> float:
    return sum(sum(it.cpu_times()[:2]) for it in family)


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def spread(rounds: list[Figures], name: str) -> str:
    values = [it[name] for it in rounds]
    digits = 0 if median(values) > 20 else 1
    return "{1:,.{0}f} ({2:,.{0}f}–{3:,.{0}f})".format(
        digits, median(values), min(values), max(values)
    )


def main() -> None:
    rounds = [(measure(BrainLoop, FLOOD), measure_peer(), measure_shapes()) for _ in range(ROUNDS)]
    ours, theirs, shapes = map(list, zip(*rounds, strict=True))
    # Only once, since it takes minutes, is MLflow filled with as many spans as we are.
    filled = theirs[0] if SMALL else measure(Mlflow, FLOOD)
    theirs = [it | {"query": filled["query"]} for it in theirs]
    stored = f"{ours[0]['spans']:,} spans, and MLflow's over {filled['spans']:,}"
    print("| | BrainLoop | MLflow | Ratio |\n|---|---|---|---|")
    for name, title, more_is_better in (
        ("rate", f"Spans a second until they can be queried, {SENDERS} senders", True),
        ("alone", "The same, 1 sender", True),
        ("cpu", "CPU time a span, µs", False),
        ("query", f"p99 latency by action, ms (ours over {stored})", False),
        ("disk", "Disk a span, all stores, B", False),
        ("memory", "Memory after 10,000 spans (PSS), MB", False),
        ("heap", "The same without mapped files, MB", False),
        ("start", "Start until a query is answered, s", False),
    ):
        ratio = median(it[name] for it in ours) / median(it[name] for it in theirs)
        ratio = ratio if more_is_better else 1 / ratio
        print(f"| {title} | {spread(ours, name)} | {spread(theirs, name)} | {ratio:.1f}x |")
    for name, title in (
        ("of 100", "Spans a second in traces of 100"),
        ("of 10000", "Spans a second in traces of 10,000"),
        ("encrypted", "Spans a second, with a key for each trace"),
        ("cpu 100", "CPU time a span in traces of 100, µs"),
        ("cpu 10000", "CPU time a span in traces of 10,000, µs"),
        ("idle", "p99 of a ruling over HTTP, ms"),
        ("flooded", "The same during a flood of spans, ms"),
    ):
        print(f"| {title} | {spread(shapes, name)} | | |")


if __name__ == "__main__":
    main()
