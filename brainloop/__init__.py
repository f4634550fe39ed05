"""BrainLoop: a model proposes, the Loop rules, a Harness executes, and all of it is recorded."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brainloop.domain.commands import ActionRequest as ActionRequest
    from brainloop.domain.commands import StatusReport as StatusReport
    from brainloop.domain.commands import StepDecision as StepDecision
    from brainloop.domain.errors import BrainLoopError as BrainLoopError
    from brainloop.harness.container import Container as Container
    from brainloop.harness.context import ActionContext as ActionContext
    from brainloop.harness.context import ActionFailed as ActionFailed
    from brainloop.harness.executor import Harness as Harness
    from brainloop.harness.jail import Jail as Jail
    from brainloop.sdk.async_client import AsyncClient as AsyncClient
    from brainloop.sdk.briefing import Briefing as Briefing
    from brainloop.sdk.client import Client as Client
    from brainloop.sdk.gates.langchain import LangChainGate as LangChainGate
    from brainloop.sdk.gates.openai_agents import OpenAIAgentsGate as OpenAIAgentsGate
    from brainloop.sdk.gates.pydantic_ai import PydanticAIGate as PydanticAIGate
    from brainloop.sdk.model_brain import ModelBrain as ModelBrain
    from brainloop.sdk.reflex_runner import Reflex as Reflex
    from brainloop.server.bundles import assert_replays as assert_replays
    from brainloop.server.bundles import assert_stopped as assert_stopped
    from brainloop.server.bundles import open_bundle as open_bundle
    from brainloop.server.bundles import replay_bundle as replay_bundle
    from brainloop.server.bundles import verify_bundle as verify_bundle
    from brainloop.server.local import open as open
    from brainloop.server.local import open_async as open_async

# Loaded on first use, so that an agent which only speaks HTTP never loads the server's side.
_HOMES = {
    "ActionContext": "harness.context",
    "ActionFailed": "harness.context",
    "ActionRequest": "domain.commands",
    "AsyncClient": "sdk.async_client",
    "BrainLoopError": "domain.errors",
    "Briefing": "sdk.briefing",
    "Client": "sdk.client",
    "Container": "harness.container",
    "Harness": "harness.executor",
    "Jail": "harness.jail",
    "LangChainGate": "sdk.gates.langchain",
    "ModelBrain": "sdk.model_brain",
    "OpenAIAgentsGate": "sdk.gates.openai_agents",
    "PydanticAIGate": "sdk.gates.pydantic_ai",
    "Reflex": "sdk.reflex_runner",
    "StatusReport": "domain.commands",
    "StepDecision": "domain.commands",
    "assert_replays": "server.bundles",
    "assert_stopped": "server.bundles",
    "open": "server.local",
    "open_async": "server.local",
    "open_bundle": "server.bundles",
    "replay_bundle": "server.bundles",
    "verify_bundle": "server.bundles",
}
# Less the names that need an extra.
__all__ = [name for name in _HOMES if not name.endswith(("Gate", "ModelBrain"))]


def __dir__() -> list[str]:
    return sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'brainloop' has no attribute {name!r}")
    return getattr(import_module(f"brainloop.{_HOMES[name]}"), name)
