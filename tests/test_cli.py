import pytest

from tests.support import ROOT, SUPPORT_POLICY, looked_up, refund, run_cli


def test_people_s_commands(client, cli):
    looked_up(client, "i1")
    client.propose("i1", refund(200))
    assert cli("deny", "i1", "--reason", "No photo.", "--json").json["code"] == "ERR_DENIED"
    client.propose("i1", refund(300))
    assert (
        cli("approve", "i1", "--set", "amount=90", "--json").json["contracts"][0]["params"][
            "amount"
        ]
        == 90
    )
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
    cli("policy", "rollback")
    assert "retired" in cli("policy", "list").stdout


def test_commands_work_beside_a_server_and_through_it(client, cli, server):
    looked_up(client, "i1")
    key = cli("keys", "create", "vic", "--role", "viewer", "--json").json["key"]
    remote = {"BRAINLOOP_URL": server.url, "BRAINLOOP_KEY": key}
    assert cli("rebuild", "--json").json["events"] == 8
    assert (
        run_cli("kpi", "--json", env=remote).json["actions"]
        == cli("kpi", "--json").json["actions"]
        == 1
    )
    assert run_cli("pause", "i1", "--json", env=remote, code=2).json["code"] == "ERR_FORBIDDEN"
    cli("keys", "revoke", "vic")
    assert "revoked" in run_cli("list", env=remote, code=2).stderr
    assert "--port" in cli("up", "--port", server.url.rpartition(":")[2], code=2).stderr


def test_users_text_cannot_drive_the_terminal(client, cli):
    client.open_intent("[red]x[/] \x1b[2J :smile:", id="[b]", agent="support")
    for printed in (cli("show", "[b]").stdout, cli("list").stdout):
        assert "[red]x[/]" in printed
        assert ":smile:" in printed
        assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("show", "nope"), "no intent 'nope'"),
        (("kpi", "--by", "colour"), "Cannot group by 'colour'"),
        (("kpi", "--tz", "Mars"), "not a time zone"),
        (("kpi", "--since", "01/02/2026"), "either way round"),
        (("list", "--limit", "0"), "limit"),
        (("policy", "check", "missing.yaml"), "Cannot read missing.yaml"),
        (("policy", "check", ROOT / "README.md"), "README.md:"),
        (("kpi", "--project", "a/b"), "cannot name a project"),
        (("kpi", "--data", SUPPORT_POLICY), "data folder"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, arguments, cause):
    done = cli(*arguments, "--json", code=2)
    assert cause in done.stderr
    assert cause in done.json["detail"]
