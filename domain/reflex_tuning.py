"""From verdicts on firings to a new version of the policy."""

from collections.abc import Sequence
from io import StringIO

from msgspec.structs import replace
from ruamel.yaml import YAML

from brainloop.domain.conditions import Unevaluable
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.false_alarms import common_condition
from brainloop.domain.hearing import halt_key
from brainloop.domain.policy import Reflex
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.policy_lint import suggestion
from brainloop.domain.project import Project, Version
from brainloop.domain.reflexes import TIMEOUT_S, Firing, RuleInForce, Tuning, fires


def rule_in_force(project: Project, agent: str, name: str) -> RuleInForce:
    """A policy in shadow arms no reflex, since a reflex can only act."""
    version = project.governing(agent)[0]
    if version is None or version.source.in_shadow:
        return RuleInForce(policy=None, rule=None)
    rule = version.policy.reflexes.get(name)
    if rule is None:
        return RuleInForce(policy=version.version, rule=None)
    return RuleInForce(
        policy=version.version,
        rule=rule,
        halted=any(halt_key(agent, it) in project.halts for it in (None, rule.action)),
        timeout_s=version.policy.actions[rule.action].limits.timeout_s or TIMEOUT_S,
    )


def declaring(project: Project, agent: str, name: str) -> Version:
    in_force = rule_in_force(project, agent, name)
    version = project.versions.get(in_force.policy or "")
    if version and in_force.rule:
        return version
    hint = suggestion(name, version.policy.reflexes if version else ())
    message = f"No enforcing policy gives agent {agent} a reflex {name!r}.{hint}"
    raise BrainLoopError("ERR_NOT_FOUND", message)


def tune(version: Version, agent: str, name: str, judged: Sequence[Firing]) -> Tuning:
    """`judged` is in order of time. What the present rule would not repeat is left out."""
    rule = version.policy.reflexes[name]
    judged = [it for it in judged if _repeats(rule, it)]
    wrong = [it.verdict == "wrong" for it in judged]
    tuning = Tuning(
        agent=agent,
        name=name,
        policy=version.version,
        right=wrong.count(False),
        false_alarms=wrong.count(True),
        message="No firing that the present rule would repeat is judged wrong.",
    )
    if not tuning.false_alarms:
        return tuning
    exception = common_condition(rule.when, [it.sample for it in judged], wrong)
    if exception is None:
        message = (
            f"Nothing in the samples sets the {tuning.false_alarms} false alarms apart from the "
            f"{tuning.right} right firings by more than chance. Judge more firings, of both kinds."
        )
        return replace(tuning, message=message)
    tuned = replace(rule, unless=(exception,))
    prevented = sum(not _repeats(tuned, it) for it in judged)
    return replace(
        tuning,
        exception=exception,
        prevented=prevented,
        text=with_exception(version, name, exception),
        message=f"It would have prevented {prevented} of {tuning.false_alarms} false alarms, "
        f"and none of the {tuning.right} right firings.",
    )


def with_exception(version: Version, name: str, exception: str) -> str:
    """The policy's text, comments and all, with one more entry under the reflex's `unless`."""
    yaml, written, old = YAML(), StringIO(), version.policy
    yaml.preserve_quotes, yaml.width = True, 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    rule = replace(old.reflexes[name], unless=(*old.reflexes[name].unless, exception))
    document = yaml.load(version.source.text)
    document["reflexes"][name]["unless"] = list(rule.unless)
    yaml.dump(document, written)
    if parse_policy(written.getvalue()) != replace(old, reflexes=old.reflexes | {name: rule}):
        message = f"Reflex {name} shares a YAML anchor, so add this `unless` yourself: {exception}"
        raise BrainLoopError("ERR_POLICY_INVALID", message)
    return written.getvalue()


def _repeats(rule: Reflex, firing: Firing) -> bool:
    try:
        return fires(rule, firing.sample)
    except Unevaluable:
        return False
