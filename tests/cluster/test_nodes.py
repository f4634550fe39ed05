"""Servers that share a PostgreSQL database and nothing else."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
import urllib3
from kafka import KafkaAdminClient
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

import brainloop
from brainloop import BrainLoopError
from brainloop.store.settings import settings_from
from tests.support import (
    ROOT,
    SUPPORT_POLICY,
    Server,
    eventually,
    figures,
    looked_up,
    refund,
    run_cli,
)


def test_what_one_node_records_binds_the_other_at_once(postgres, tmp_path):
    with Server(tmp_path / "a") as a, Server(tmp_path / "b") as b:
        key, ops = a.key("support", "agent"), a.client("ops", "admin")
        agents = [brainloop.Client(node.url, key) for node in (a, b)]
        ops.apply_policy(SUPPORT_POLICY)
        for n in range(8):
            looked_up(agents[n % 2], f"i{n}")
            agents[1 - n % 2].intent(f"i{n}")  # now both have it cached

        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda n: agents[n % 2].propose(f"i{n}", refund(9)), range(8)))
            list(pool.map(lambda n: agents[n % 2].supply("i0", n), range(40)))
        assert sorted(it.ruling for it in answers) == ["approved"] + ["rejected"] * 7
        assert agents[0].intent("i0").inputs == agents[1].intent("i0").inputs
        assert sorted(agents[0].intent("i0").inputs) == list(range(40))

        soon = datetime.now(UTC) + timedelta(seconds=0.3)
        agents[0].open_intent("Hurry", id="late", deadline=soon)
        eventually(lambda: agents[1].intent("late").cause == "deadline")
        assert [it["type"] for it in ops.events("late")].count("timer.fired") == 1

        looked_up(agents[1], "halted", "W2")
        ops.halt("support")
        assert agents[1].propose("halted", refund(9, "W2")).code == "ERR_HALTED"
        ops.revoke_keys("support")
        with pytest.raises(BrainLoopError, match="ERR_KEY_INVALID"):
            agents[1].intent("i0")
        assert ops.replay().diverged == 0


def test_a_database_that_was_replaced_is_not_ruled_from_the_cache(postgres, client, folder):
    looked_up(client, "i1", total=500)
    client.kpis()
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("DELETE FROM stored_events WHERE originator_id LIKE '%/i1'")
        connection.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    with brainloop.open(folder) as other:
        looked_up(other, "i1", total=5, tags={"second": "yes"})  # as many events as before
    assert client.propose("i1", refund(50)).rule == "no-more-than-paid"
    assert client.intents()[0].tags == {"second": "yes"}


def test_without_the_store_a_node_is_not_ready_and_then_recovers(postgres_server, postgres, folder):
    with Server(folder, "--role", "api") as node:
        key = node.key("a", "agent")
        postgres_server.kill()
        try:
            refused = node.request("POST", "/v1/intents", key, json={"id": "i1", "goal": "Go"})
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
            assert [node.request("GET", it).status for it in ("/healthz", "/readyz")] == [200, 503]
            found = run_cli("--data", folder, "doctor", "--json", code=1)
            assert found.json["checks"][0]["detail"].startswith("PostgreSQL failed")
            assert postgres.split(":")[2].split("@")[0] not in found.stdout + refused.data.decode()
        finally:
            postgres_server.start()
        assert (
            node.request("POST", "/v1/intents", key, json={"id": "i1", "goal": "Go"}).status == 200
        )
        assert node.request("GET", "/readyz").json()["ok"]


def metrics(node):
    families = text_string_to_metric_families(node.request("GET", "/metrics").data.decode())
    return {
        (it.name, *it.labels.values()): it.value for family in families for it in family.samples
    }


def test_each_role_alone_with_its_lag_in_the_metrics(postgres, topic, clickhouse, tmp_path):
    with Server(tmp_path / "api", "--role", "api") as api:
        client = api.client("ops", "admin")
        before = metrics(api)["brainloop_component_position", "store"]
        for _ in range(30):
            client.open_intent("Go", agent="a")
        assert metrics(api)["brainloop_lag_events", "relay"] == 30
        assert metrics(api)["brainloop_request_seconds_count", "ok", "commands"] == 30

        others = [Server(tmp_path / it, "--role", it) for it in ("relay", "projector", "projector")]
        try:
            assert client.kpis()["intents"] == 30
            assert metrics(api)["brainloop_lag_events", "projector"] == 0
            with closing(KafkaAdminClient(bootstrap_servers=topic.servers)) as admin:
                group = f"{topic.name}.{settings_from().clickhouse.rpartition('/')[2]}"
                eventually(lambda: len(admin.describe_groups([group])[group]["members"]) == 2)
                assert client.rebuild().events == before + 30
                assert client.kpis()["intents"] == 30

                def committed():
                    return sum(it.offset for it in admin.list_group_offsets(group)[group].values())

                eventually(lambda: committed() == before + 30)
            assert [urllib3.request("GET", it.health).status for it in others] == [200] * 3
            assert run_cli("--data", tmp_path, "doctor", "--json").json["checks"][2]["ok"]
        finally:
            assert [it.stop() for it in others] == [0] * 3


def test_a_clickhouse_server_gives_the_embedded_engine_s_figures(client, folder, request):
    looked_up(client, "i1", tags={"it's": "a \\ 中"})
    expected = figures(client.kpis(tags={"it's": "a \\ 中"}))
    request.getfixturevalue("clickhouse")
    with brainloop.open(folder) as other:  # no projector runs, so the query does its work
        assert figures(other.kpis(tags={"it's": "a \\ 中"})) == expected
    assert expected["intents"] == 1

    with brainloop.open(folder.with_name("forgotten")) as stray, brainloop.open(folder) as other:
        with pytest.raises(BrainLoopError, match="come from another store"):
            stray.kpis()
        assert other.kpis(fresh=False)["intents"] == 1


def test_someone_else_s_table_is_never_dropped(clickhouse, client):
    import clickhouse_connect

    url, _, database = settings_from().clickhouse.rpartition("/")
    theirs = clickhouse_connect.get_client(dsn=url)
    theirs.command(f"CREATE DATABASE {database}")
    theirs.command(f"CREATE TABLE {database}.events (n Int8) ENGINE = Log")
    with pytest.raises(BrainLoopError, match="table events is not BrainLoop's"):
        client.rebuild()
    assert theirs.query(f"SELECT n FROM {database}.events").result_rows == []


@pytest.mark.parametrize("flag", ["--store", "--clickhouse", "--kafka"])
def test_a_bad_address_is_named_and_its_password_is_not(cli, folder, flag):
    folder.mkdir()
    command = ("restore", "--from", "kafka") if flag == "--kafka" else ("kpi",)
    error = cli(*command, flag, "wrong//ana:hunter2@host", code=2).stderr
    assert " like " in error
    assert "hunter2" not in error


def test_compose_has_no_default_password_open_port_or_floating_image():
    text = (ROOT / "docker-compose.yml").read_text()
    for name, service in YAML(typ="safe").load(text)["services"].items():
        assert service["healthcheck"]["test"], name
        assert "build" in service or service["image"].rpartition(":")[2][0].isdigit(), name
        assert all(it.startswith("127.0.0.1:") for it in service.get("ports", ())), name
    assert text.count("${") == text.count("_PASSWORD:?") > 0


def test_compose_accepts_the_file(tmp_path):
    compose = shutil.which("docker-compose") or pytest.skip("docker-compose is not installed")
    passwords = {"POSTGRES_PASSWORD": "a", "CLICKHOUSE_PASSWORD": "b"}
    (tmp_path / "empty").touch()
    check = [compose, "--env-file", tmp_path / "empty", "config", "--quiet"]
    assert subprocess.run(check, cwd=ROOT, env=passwords).returncode == 0
    assert b"set it in .env" in subprocess.run(check, cwd=ROOT, env={}, capture_output=True).stderr
