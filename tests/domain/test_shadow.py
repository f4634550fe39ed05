from tests.domain.world import ONE_PAYMENT, World, given, policy, request

NEVER = {"id": "never", "deny": True}


def test_a_rule_in_shadow_is_recorded_and_blocks_nothing():
    ruling = given(rules=[NEVER | {"shadow": True}]).act("pay")
    assert (ruling.ruling, [it.rule for it in ruling.shadow]) == ("approved", ["never"])


def test_a_policy_in_shadow_blocks_nothing_but_a_halt_still_does():
    case = given(shadow=True)
    ruling = case.act("teleport")
    assert (ruling.ruling, ruling.shadow[0].code) == ("approved", "ERR_ACTION_UNKNOWN")
    case.world.halt()
    assert case.act("look").code == "ERR_HALTED"


def test_a_policy_on_trial_counts_its_own_quota_beside_the_enforcing_one():
    case = given()
    case.world.apply(policy(shadow=True, quotas=[ONE_PAYMENT]), trial=True)
    case.do("pay")
    ruling = case.act("pay")
    assert (ruling.ruling, ruling.trial, ruling.shadow[0].rule) == ("approved", "p@2", "once")
    assert case.divergence() is None


def test_a_policy_on_trial_cannot_use_up_an_enforced_quota():
    case = given(quotas=[ONE_PAYMENT | {"action": "pay"}])
    case.world.apply(policy(shadow=True, quotas=[ONE_PAYMENT]), trial=True)
    case.do("wire")
    assert case.act("pay").ruling == "approved"


def test_an_intent_in_shadow_waives_the_policy_for_a_gate_s_steps_only():
    case = World(policy(rules=[NEVER])).open(gated=True, in_shadow=True)
    ruling = case.propose(request("pay"), inferred=True)
    assert (ruling.shadow[0].rule, ruling.contracts[0].shadow) == ("never", True)
    assert case.act("look").code == "ERR_STEP_MALFORMED"
    case.world.halt()
    assert case.propose(request("pay"), inferred=True).code == "ERR_HALTED"
    assert case.divergence() is None


def test_a_gate_in_shadow_records_before_there_is_a_policy():
    case = World().open(gated=True, in_shadow=True)
    ruling = case.propose(request("log_in", password="[masked credential]"), inferred=True)
    assert {"ERR_POLICY_MISSING", "ERR_CREDENTIAL_IN_PARAMS"} < {it.code for it in ruling.shadow}
    assert (case.report(ruling.contracts[0]).outcome, case.divergence()) == ("succeeded", None)


def test_a_vast_draw_in_shadow_cannot_reset_a_quota():
    cap = {"id": "cap", "action": "pay", "sum": "params.amount", "max_sum": 100}
    world = World(policy(quotas=[cap]))
    world.open().do("pay", amount=100)
    case = world.open(gated=True, in_shadow=True)
    case.report(case.propose(request("pay", amount=1e20), inferred=True).contracts[0], "FAILED")
    assert world.open().act("pay", amount=100).code == "ERR_QUOTA_EXCEEDED"


def test_shadow_does_not_waive_the_completion_test():
    case = World(policy(done_when="size(results.pay) > 0")).open(gated=True, in_shadow=True)
    assert case.propose(kind="finish", inferred=True).code == "ERR_NOT_DONE"


def test_a_call_in_shadow_earns_no_contract_for_its_undo():
    case = World(policy(pay={"undo": {"action": "refund"}})).open(gated=True, in_shadow=True)
    case.report(case.propose(request("pay"), inferred=True).contracts[0])
    case.control("cancel")
    assert (case.state, case.running) == ("cancelled", [])
