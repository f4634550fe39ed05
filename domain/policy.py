"""What a policy file can say."""

from functools import cached_property
from typing import Annotated, Literal, Protocol

import jsonschema_rs
from msgspec import Meta, Struct
from msgspec.structs import replace

from brainloop.domain import limits
from brainloop.domain.commands import Isolation, Level, StepKind
from brainloop.domain.contracts import Effect, FallbackPlan
from brainloop.domain.values import Amount, Count, Json, Name, Object, Seconds, Text

Slug = Annotated[str, Meta(pattern=r"^\w[\w.-]{0,99}$(?!\n)")]
Positive = Annotated[int, Meta(gt=0, le=10**9)]
Names = Name | tuple[Name, ...]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    pass


class Stage(Section, frozen=True, kw_only=True):
    next: tuple[Name, ...] = ()
    requires: Text | None = None
    actions: tuple[Name, ...] | None = None  # all of them, unless listed


class Test(Section, frozen=True, kw_only=True):
    """One part of the completion test."""

    test: Text
    id: Slug | None = None
    clause: Name | None = None
    message: str | None = None


class Budget(Section, frozen=True, kw_only=True):
    steps: Count | None = None
    seconds: Amount | None = None  # net of waiting for people
    cost_usd: Amount | None = None
    repeats: Count | None = None


class Limits(Section, frozen=True, kw_only=True):
    timeout_s: Annotated[float, Meta(gt=0, le=limits.TIMEOUT_S)] | None = None
    max_memory_mb: Annotated[int, Meta(gt=0, le=limits.MEMORY_MB)] | None = None
    max_disk_mb: Positive | None = None
    max_processes: Positive | None = None
    max_concurrency: Positive | None = None


class Undo(Section, frozen=True, kw_only=True):
    action: Name
    params: dict[str, Text] | None = None  # CEL for each; the undone action's, unless given


class Breaker(Section, frozen=True, kw_only=True):
    failures: Annotated[int, Meta(ge=1)]
    retry_after_s: Seconds = 30


class Action(Section, frozen=True, kw_only=True):
    effect: Effect
    description: str = ""
    params: Object | None = None
    constraints: Object | None = None
    limits: Limits = Limits()
    fallback_plan: FallbackPlan | None = None
    breaker: Breaker | None = None
    idempotent: bool = False
    needs_approval: bool | None = None  # true for irreversible, unless given
    approvers: tuple[Name, ...] = ()
    aliases: tuple[Name, ...] = ()  # the params that hold an alias
    level: Level | None = None
    isolation: Isolation | None = None
    check: Text | None = None
    undo: Undo | None = None

    @property
    def asks_a_person(self) -> bool:
        return self.effect == "irreversible" if self.needs_approval is None else self.needs_approval

    @cached_property
    def schemas(self) -> dict[str, jsonschema_rs.Validator]:
        declared = {"params": self.params, "constraints": self.constraints}
        return {part: validator(schema) for part, schema in declared.items() if schema}

    @cached_property
    def ceilings(self) -> Object:
        named = ((name, getattr(self.limits, name)) for name in Limits.__struct_fields__)
        return {name: value for name, value in named if value is not None}


class Quota(Section, frozen=True, kw_only=True):
    id: Slug
    action: Names
    clause: Name | None = None
    message: str | None = None
    per: Text | None = None
    period: Literal["hour", "day", "week", "month"] | None = None
    max_count: Count | None = None
    sum: Text | None = None
    max_sum: Amount | None = None
    shadow: bool = False


class Rule(Section, frozen=True, kw_only=True):
    id: Slug
    action: Names | None = None  # every action, unless named
    kind: StepKind = "act"
    deny: Text | bool | None = None
    ask: Text | bool | None = None
    clause: Name | None = None
    message: str | None = None
    approvers: tuple[Name, ...] = ()
    shadow: bool = False

    @cached_property
    def condition(self) -> str:
        given = self.ask if self.deny is None else self.deny
        return given if isinstance(given, str) else str(given).lower()


class Reflex(Section, frozen=True, kw_only=True):
    """Acts on a sensor's samples where they are read, with no Brain and no ruling."""

    when: Text
    unless: tuple[Text, ...] = ()
    action: Name
    params: Object = {}
    cooldown_s: Amount = 0
    description: str = ""


class Policy(Section, frozen=True, kw_only=True):
    name: Slug
    agents: tuple[Name, ...] = ()  # every agent that has no other policy, unless listed
    shadow: bool = False
    second_person: bool = False
    timezone: str = "UTC"
    approval_expires_s: Seconds = 86_400
    stages: dict[Name, Stage | None] = {}
    done_when: Text | tuple[Text | Test, ...] = ()
    budget: Budget = Budget()
    aliases: dict[Name, Json] = {}
    actions: dict[Name, Action] = {}
    quotas: tuple[Quota, ...] = ()
    rules: tuple[Rule, ...] = ()
    reflexes: dict[Slug, Reflex] = {}

    @cached_property
    def tests(self) -> tuple[Test, ...]:
        parts = (self.done_when,) if isinstance(self.done_when, str) else self.done_when
        return tuple(Test(test=part) if isinstance(part, str) else part for part in parts)

    @cached_property
    def rules_by_action(self) -> dict[str, list[Rule]]:
        rules = [rule for rule in self.rules if rule.kind == "act"]
        return {
            name: [rule for rule in rules if rule.action is None or name in listed(rule.action)]
            for name in self.actions
        }

    @cached_property
    def quotas_by_action(self) -> dict[str, list[Quota]]:
        return {
            name: [quota for quota in self.quotas if name in listed(quota.action)]
            for name in self.actions
        }

    @cached_property
    def in_shadow(self) -> "Policy":
        return replace(self, shadow=True)

    def stage_or_first(self, name: str | None) -> str | None:
        return name if name in self.stages else next(iter(self.stages), None)

    def stage(self, name: str | None) -> Stage:
        return self.stages.get(name or "") or _OPEN_STAGE

    def allows(self, stage: str | None, action: str) -> bool:
        """An action that is not declared is no stage's to refuse."""
        allowed = self.stage(stage).actions
        return allowed is None or action in allowed or action not in self.actions


_OPEN_STAGE = Stage()
NO_POLICY = Policy(name="none")


class Versioned(Protocol):
    @property
    def version(self) -> str:
        """Such as "support@3"."""

    @property
    def policy(self) -> Policy: ...


def listed(names: Names | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


def validator(schema: Object) -> jsonschema_rs.Validator:
    """Formats are enforced, and a `$ref` never reaches a file or the network."""
    return jsonschema_rs.validator_for(
        schema, validate_formats=True, ignore_unknown_formats=False, offline=True
    )
