"""BrainLoop: a model proposes, the Loop rules, a Harness executes, and all of it is recorded."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brainloop.domain.commands import ActionRequest, StatusReport, StepDecision
    from brainloop.domain.errors import BrainLoopError
    from brainloop.harness.container import Container
    from brainloop.harness.context import ActionContext, ActionFailed
    from brainloop.harness.executor import Harness
    from brainloop.harness.jail import Jail
    from brainloop.sdk.async_client import AsyncClient
    from brainloop.sdk.briefing import Briefing
    from brainloop.sdk.client import Client
    from brainloop.sdk.gates.langchain import LangChainGate as LangChainGate
    from brainloop.sdk.gates.openai_agents import OpenAIAgentsGate as OpenAIAgentsGate
    from brainloop.sdk.gates.pydantic_ai import PydanticAIGate as PydanticAIGate
    from brainloop.sdk.model_brain import ModelBrain as ModelBrain
    from brainloop.sdk.reflex_runner import Reflex
    from brainloop.server.bundles import (
        assert_replays,
        assert_stopped,
        open_bundle,
        replay_bundle,
        verify_bundle,
    )
    from brainloop.server.local import open, open_async

# Less the names that need an extra.
__all__ = [
    "ActionContext",
    "ActionFailed",
    "ActionRequest",
    "AsyncClient",
    "BrainLoopError",
    "Briefing",
    "Client",
    "Container",
    "Harness",
    "Jail",
    "Reflex",
    "StatusReport",
    "StepDecision",
    "assert_replays",
    "assert_stopped",
    "open",
    "open_async",
    "open_bundle",
    "replay_bundle",
    "verify_bundle",
]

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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'brainloop' has no attribute {name!r}")
    return getattr(import_module(f"brainloop.{_HOMES[name]}"), name)
