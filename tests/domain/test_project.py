import pytest

from brainloop.domain import project as rules
from brainloop.domain.loop import Stamp
from brainloop.domain.project import Project, evolve_project
from brainloop.domain.requests import Halt
from tests.domain.world import refused


def after(project, *events):
    for event in events:
        project = evolve_project(project, event, Stamp(1, "ana"))
    return project


def applied(*texts):
    project = Project()
    for text in texts:
        project = after(project, *rules.apply_policy(project, text, "p.yaml"))
    return project


def governing(project, agent="bot"):
    return [it and it.version for it in project.governing(agent)]


def test_versions_count_up_and_the_same_text_changes_nothing():
    assert governing(applied("name: p", "name: p # 2", "name: p # 2")) == ["p@2", None]


def test_a_policy_without_agents_governs_those_that_have_no_other():
    project = applied("{name: own, agents: [bot]}", "name: rest")
    assert (governing(project)[0], governing(project, "other")[0]) == ("own@1", "rest@1")


def test_a_version_in_shadow_runs_beside_the_enforcing_one():
    assert governing(applied("name: p", "{name: p, shadow: true}")) == ["p@1", "p@2"]


def test_a_rollback_restores_the_version_before_and_is_safe_to_retry():
    project = applied("name: p", "name: p # 2")
    project = after(project, rules.roll_back_policy(project, "p", "p@2"))
    assert governing(project) == ["p@1", None]
    with refused("ERR_STALE"):
        rules.roll_back_policy(project, "p", "p@2")
    with refused("ERR_NOT_FOUND"):
        rules.roll_back_policy(project, "q", None)


@pytest.mark.parametrize(
    ("first", "second", "version"),
    [
        ("{name: p, second_person: true}", "name: p", "p@2"),
        ("{name: p, second_person: true}", "{name: q, agents: [bot]}", "q@1"),
        ("name: p", "{name: p, aliases: {ops: a@example.com}}", "p@2"),
    ],
)
def test_a_guarded_change_waits_for_a_second_person(first, second, version):
    project = applied(first, second)
    assert governing(project)[0] == "p@1"
    with refused("ERR_SELF_APPROVAL"):
        rules.confirm_policy(project, version, "ana")
    project = after(project, rules.confirm_policy(project, version, "bob"))
    assert governing(project)[0] == version
    with refused("ERR_NOT_WAITING"):
        rules.confirm_policy(project, version, "bob")


def test_rolling_back_a_guarded_policy_waits_too():
    assert rules.roll_back_policy(applied("{name: p, second_person: true}"), None, None).waits


def test_a_policy_that_holds_a_credential_is_not_kept():
    with refused("ERR_POLICY_INVALID"):
        applied("name: p # " + "ghp" + "_" + "a1" * 18)


def test_a_name_has_one_role_until_its_keys_are_revoked():
    project = after(None, rules.issue_key(Project(), "bot", "agent", "d1"))
    with refused("ERR_ID_REUSED"):
        rules.issue_key(project, "bot", "admin", "d2")
    assert after(project, rules.revoke_keys(project, "bot")).keys == {}


def test_a_repeated_halt_does_not_undo_its_lifting():
    halt, lift = Halt(id="h1", agent="bot"), Halt(id="h2", agent="bot", lift=True)
    project = after(None, halt, lift)
    assert (rules.declare(project, halt), project.halts) == ([], {})
    with refused("ERR_ID_REUSED"):
        rules.declare(project, Halt(id="h1", agent="other"))
