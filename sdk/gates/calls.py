"""A framework's run and its tool calls, in the Loop's terms."""

import re
import sys
from dataclasses import dataclass

from brainloop.domain import payloads
from brainloop.domain.commands import ActionRequest, StepDecision
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object, digest
from brainloop.domain.views import Answer, StepView


@dataclass(frozen=True)
class Call:
    id: str  # the same when a framework makes this call again, and only then
    tool: str
    params: Object

    def decision(self) -> StepDecision:
        """Its id covers the params, so a ruling cannot pass for one on other params."""
        params = payloads.parse(payloads.encode(self.params))
        name = re.sub(r"[^\w.-]", "_", self.tool, flags=re.ASCII)[:60]
        return StepDecision(
            id=f"{name}-{digest((self.id, self.tool, params))[:12]}",
            kind="act",
            actions=(ActionRequest(action_type=self.tool, params=params),),
            inferred=True,
            hand_over=False,
        )


class Refused(Exception):
    """The call gave no result. The text is for the model."""

    @classmethod
    def by(cls, ruling: StepView | Answer | BrainLoopError, opening: str) -> "Refused":
        cited = [ruling.code, getattr(ruling, "rule", None), getattr(ruling, "clause", None)]
        return cls(f"{opening} {ruling.message or ''} ({', '.join(filter(None, cited))})")


class Held(Exception):
    """The call waits for a person. `details` is JSON, for the framework's own pause."""

    def __init__(self, intent_id: str, call: Call, step: StepView) -> None:
        super().__init__(f"Not run yet: a person must approve it. {step.message}")
        self.details: Object = {
            "intent_id": intent_id,
            "step": step.step,
            "tool": call.tool,
            "params": call.params,
            "message": step.message,
            "rule": step.rule,
            "clause": step.clause,
        }


class Repeated(Exception):
    """The call has succeeded before, with this output."""

    def __init__(self, output: Json) -> None:
        self.output = output

    def __str__(self) -> str:
        output = self.output
        return output if isinstance(output, str) else payloads.encode(output).decode()


def current_trace() -> str | None:
    """The OpenTelemetry trace that is being recorded here, if the program has one."""
    # OpenInference does not make LangChain's spans the current ones, and has its own way to them.
    langchain = "langchain_core.runnables" in sys.modules
    for name in ["openinference.instrumentation.langchain"] * langchain + ["opentelemetry.trace"]:
        span = sys.modules[name].get_current_span() if name in sys.modules else None
        if span and (trace_id := span.get_span_context().trace_id):
            return f"{trace_id:032x}"
    return None
