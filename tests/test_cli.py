import json
from datetime import time, timedelta
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner

from brainloop.cli.filters import moment
from brainloop.cli.main import main
from tests.support import ROOT, SUPPORT_POLICY, looked_up, refund, run_cli


def invoke(*arguments, code=0, env=None):
    """In this process, since starting Python costs more than most commands."""
    done = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert done.exit_code == code, done.output
    done.json = json.loads(done.stdout) if "--json" in arguments else None
    return done


@pytest.fixture
def cli(folder):
    return lambda *arguments, **options: invoke("--data", folder, *arguments, **options)


def test_people_s_commands(client, cli):
    looked_up(client, "i1")
    client.propose("i1", refund(200))
    assert cli("deny", "i1", "--reason", "No photo.", "--json").json["code"] == "ERR_DENIED"
    client.propose("i1", refund(300))
    assert "It has: amount, order." in cli("approve", "i1", "--set", "amont=90", code=2).stderr
    [contract] = cli("approve", "i1", "--set", "amount=90", "--json").json["contracts"]
    assert contract["params"] == {"order": "W1", "amount": 90}
    assert [cli(it, "i1", "--json").json["state"] for it in ("pause", "resume", "cancel")] == [
        "paused",
        "waiting_external",
        "cancelled",
    ]
    cli("verdict", "i1", "wrong")
    cli("outage", "--from", "2026-11-01 10:00", "--to", "2026-11-01 10:03", "--tz", "Asia/Shanghai")
    [november, _] = cli("kpi", "--by", "month", "--json").json
    assert (november["month"], november["downtime_s"]) == ("2026-11", 180)


def test_a_policy_that_needs_a_second_person(cli, tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text("name: p\naliases: {ops: [a@example.com]}\n")
    assert "alias ops" in cli("policy", "apply", file, "--actor", "ana").stdout
    assert "ERR_SELF_APPROVAL" in cli("policy", "approve", "p@1", "--actor", "ana", code=2).stderr
    assert cli("policy", "approve", "p@1", "--actor", "bo", "--json").json["status"] == "enforcing"
    assert cli("policy", "show", "p").stdout == file.read_text()
    file.write_text("name: p\naliases: {ops: [a@example.com]}\ntimezone: Europe/Berlin\n")
    cli("policy", "apply", file)
    assert "p@1 governs" in cli("policy", "rollback").stdout
    assert "No version of p is left" in cli("policy", "rollback").stdout
    assert "retired" in cli("policy", "list").stdout


def test_commands_work_beside_a_server_and_through_it(client, cli, server):
    looked_up(client, "i1")
    key = cli("keys", "create", "vic", "--role", "viewer", "--json").json["key"]
    remote = {"BRAINLOOP_URL": server.url, "BRAINLOOP_KEY": key}
    assert cli("rebuild", "--json").json["events"] == 8
    assert (
        invoke("kpi", "--json", env=remote).json["actions"]
        == cli("kpi", "--json").json["actions"]
        == 1
    )
    assert invoke("pause", "i1", "--json", env=remote, code=2).json["code"] == "ERR_FORBIDDEN"
    cli("keys", "revoke", "vic")
    assert "revoked" in invoke("list", env=remote, code=2).stderr
    port = server.url.rpartition(":")[2]
    assert "--port" in run_cli("up", "--data", server.folder, "--port", port, code=2).stderr


@pytest.mark.parametrize(
    "line",
    [
        *("kpi", "list", "show i1", "verify", "checkpoint", "backup", "replay --all", "rebuild"),
        *("halt --agent support", "erase ana", "keys list", "policy rollback", "alerts"),
    ],
)
def test_a_mistyped_data_folder_is_named_and_not_made(cli, folder, tmp_path, line):
    assert f"There is no data folder {folder}." in cli(*line.split(), code=2).stderr
    (tmp_path / "notes.txt").touch()
    assert "is not a data folder" in invoke("--data", tmp_path, *line.split(), code=2).stderr
    assert [it.name for it in tmp_path.iterdir()] == ["notes.txt"]


def test_doctor_finds_fault_with_a_mistyped_data_folder(cli, folder):
    assert "There is no data folder" in cli("doctor", code=1).stdout
    assert not folder.exists()


def test_a_misspelt_name_does_not_pass_for_nothing_happened(client, cli):
    looked_up(client, "i1", tags={"site": "ningbo"})
    assert "Did you mean 'support'?" in cli("kpi", "--agent", "suport", "--json").stderr
    assert "Did you mean 'support'?" in cli("halt", "--agent", "suport").stderr
    assert "Did you mean 'site=ningbo'?" in cli("list", "--tag", "sight=ningbo").stderr
    assert "There are: look_up_order." in cli("kpi", "--by", "day", "--action", "x").stderr
    assert "Did you mean 'support'?" in cli("list", "--policy", "suport").stderr
    assert "'defualt' has no intents" in cli("list", "--project", "defualt").stderr
    assert cli("list", "--agent", "support", "--state", "failed").stderr == ""
    assert cli("halt", "--agent", "support").stderr == ""


def test_a_day_by_name_starts_at_midnight_in_the_zone():
    zone = ZoneInfo("Asia/Shanghai")
    yesterday, now = (moment(it, zone.key).astimezone(zone) for it in ("yesterday", "now"))
    assert yesterday.time() == time()
    assert timedelta(days=1) <= now - yesterday < timedelta(days=2, minutes=1)


def test_a_month_by_itself_is_its_first_moment():
    assert moment("2026-11", "UTC") == moment("Nov 2026", "UTC") == moment("1 Nov 2026", "UTC")


def test_text_that_the_locale_lacks_is_no_error(client, folder):
    client.open_intent("退款", id="i1", agent="support")
    show, latin = ("--data", folder, "show", "i1"), CliRunner(charset="latin-1")
    assert "??" in latin.invoke(main, [*map(str, show)], catch_exceptions=False).stdout
    assert (
        json.loads(latin.invoke(main, [*map(str, show), "--json"]).stdout_bytes)["goal"] == "退款"
    )


def test_users_text_cannot_drive_the_terminal(client, cli):
    client.open_intent("[red]x[/] \x1b[2J :smile:", id="[b]", agent="support")
    for printed in (cli("show", "[b]").stdout, cli("list").stdout):
        assert "[red]x[/]" in printed
        assert ":smile:" in printed
        assert "\x1b" not in printed
        assert " \n" not in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("show", "nope"), "no intent 'nope'"),
        (("kpi", "--by", "colour"), "Cannot group by 'colour'"),
        (("kpi", "--tz", "Mars"), "not a time zone"),
        (("kpi", "--since", "01/02/2026"), "either way round"),
        (("kpi", "--until", "2026-01", "--since", "2026-02"), "must be later"),
        (("list", "--bogus"), "No such option"),
        (("list", "--key", "k"), "give its --url too"),
        (("erase", "ana", "--url", "http://127.0.0.1:1", "--project", "p"), "the key decides"),
        (("backup", "--url", "http://127.0.0.1:1"), "not a server"),
        (("list", "--limit", "0"), "limit"),
        (("policy", "check", "missing.yaml"), "Cannot read missing.yaml"),
        (("policy", "check", ROOT / "README.md"), "README.md:"),
        (("kpi", "--project", "a/b"), "cannot name a project"),
        (("kpi", "--data", SUPPORT_POLICY), "data folder"),
    ],
)
def test_bad_input_exits_2_with_its_cause(client, cli, arguments, cause):
    done = cli(*arguments, "--json", code=2)
    assert cause in done.stderr
    assert cause in done.json["detail"]


def test_doctor_finds_no_fault_before_the_first_use_but_does_in_a_mistyped_folder(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert run_cli("doctor", "--json").json["checks"][0]["ok"] is None
    assert run_cli("doctor", "--data", "typo", "--json", code=1).json["checks"][0]["ok"] is False
    assert list(tmp_path.iterdir()) == []
