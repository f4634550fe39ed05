import pytest

from tests.domain.world import World, given, policy, refused, request

AMOUNT = {
    "required": ["amount"],
    "properties": {"amount": {"type": "number", "maximum": 5000}},
    "additionalProperties": False,
}
ALIASES = {"ops_team": ["a@example.com"], "press": ["a@example.com", "b@example.org"]}


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"amount": 5000}, None),
        ({}, "ERR_PARAM_MISSING_amount"),
        ({"amount": 5000.01}, "ERR_PARAM_INVALID_amount"),
        ({"amount": 10**30}, "ERR_PARAM_INVALID_amount"),
        ({"amount": None}, "ERR_PARAM_INVALID_amount"),
        ({"amount": True}, "ERR_PARAM_INVALID_amount"),
        ({"amount": 1, "tip\0": 1}, "ERR_PARAM_INVALID_tip_"),
    ],
)
def test_the_code_for_bad_params_names_the_field(params, code):
    assert given(pay={"params": AMOUNT}).act("pay", **params).code == code


def test_an_action_can_require_a_constraint():
    case = given(pay={"constraints": {"required": ["max_memory_mb"]}})
    assert case.act("pay").code == "ERR_CONSTRAINT_MISSING_max_memory_mb"


@pytest.mark.parametrize("value", [999_999_999, 0, -1, None, "15", True])
def test_absurd_memory_never_reaches_an_executor(value):
    ruling = given().act("pay", constraints={"max_memory_mb": value})
    assert ruling.code == "ERR_CONSTRAINT_INVALID_max_memory_mb"


@pytest.mark.parametrize(
    ("name", "bound", "tighter", "looser"),
    [
        ("max_usd", 10, 9.5, 11),
        ("max_usd", 10, 10.0, None),
        ("min_days", 7, 8, 6),
        ("timeout_s", 3, 2, 4),
        ("allowed_to", ["a", "b"], ["a"], ["a", "c"]),
        ("forbidden_to", ["a"], ["a", "b"], []),
        ("keep_days", 7, 7.0, 6),
        ("region", "eu", "eu", "us"),
    ],
)
def test_a_constraint_can_be_tightened_but_not_dropped_or_loosened(name, bound, tighter, looser):
    case = World(policy()).open(constraints={name: bound})
    assert case.start("pay").constraints == {name: bound}
    assert case.start("pay", constraints={name: tighter}).constraints == {name: tighter}
    assert case.act("pay", constraints={name: looser}).code == f"ERR_CONSTRAINT_LOOSENED_{name}"


def test_an_intent_cannot_raise_the_limits_of_an_action():
    case = World(policy(pay={"limits": {"timeout_s": 3}})).open(constraints={"timeout_s": 60})
    assert case.start("pay").constraints == {"timeout_s": 3}


def test_an_alias_is_resolved_on_the_record_and_anything_else_is_rejected():
    case = given(aliases=ALIASES, pay={"aliases": ["to"]})
    ruling = case.act("pay", to="ops_team")
    assert ruling.contracts[0].params == {"to": ["a@example.com"]}
    assert ruling.aliases == {"ops_team": ["a@example.com"]}
    for to in ("ops", "b@example.org", ["ops_team", "ops"], {"a": 1}, None):
        assert case.act("pay", to=to).code == "ERR_ALIAS_UNKNOWN"


def test_a_recipient_check_is_a_rule_over_the_resolved_alias():
    inside = {"id": "inside", "deny": '!params.to.all(it, it.endsWith("@example.com"))'}
    case = given(aliases=ALIASES, pay={"aliases": ["to"]}, rules=[inside])
    assert case.act("pay", to="ops_team").ruling == "approved"
    assert case.act("pay", to="press").rule == "inside"


def test_an_action_never_runs_with_a_masked_value():
    ruling = given().act("pay", login={"password": "[masked credential]"})
    assert ruling.code == "ERR_CREDENTIAL_IN_PARAMS"


@pytest.mark.parametrize("output", [{"ok": False}, {"ok": "true"}, None])
def test_a_success_that_fails_its_check_is_false(output):
    case = given(pay={"check": "output.ok"})
    settled = case.report(case.start("pay"), output=output)
    assert (settled.outcome, settled.code) == ("false_success", "ERR_CHECK_FAILED")
    assert (case.state, case.loop.results) == ("waiting_human", {})


def test_the_loop_moves_on_only_at_the_required_level():
    case = given(pay={"level": "HEALTHY"})
    contract = case.start("pay")
    assert case.report(contract, "LAUNCHED").outcome == "progressed"
    assert case.state == "waiting_external"
    assert case.report(contract, "READY_FOR_TRAFFIC").outcome == "succeeded"
    assert case.report(case.start("pay"), "SUCCESS").code == "ERR_LEVEL_NOT_REACHED"


def test_an_action_is_checked_by_the_version_that_approved_it():
    case = given(pay={"check": "output.ok"})
    contract = case.start("pay")
    case.world.apply(policy())
    assert case.report(contract, output={"ok": False}).outcome == "false_success"


def test_a_contract_that_was_handed_over_is_not_dispatched_again():
    case = given()
    contract = case.start("pay")
    case.wait(300)
    with refused("ERR_ACTION_CLAIMED"):
        case.claim(contract)


def test_only_an_attempt_that_was_approved_is_reported_and_only_once():
    case = given()
    contract = case.start("pay")
    with refused("ERR_NOT_FOUND"):
        case.world.open().report(contract)
    with refused("ERR_NOT_FOUND"):
        case.report(contract, attempt=2)
    case.report(contract)
    with refused("ERR_ACTION_CLOSED"):
        case.report(contract)


def test_every_action_has_an_id_of_its_own():
    case = given()
    contracts = [*case.propose(request("pay"), request("pay")).contracts, case.start("pay")]
    assert len({it.action_id for it in contracts}) == 3
