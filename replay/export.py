"""Gathers an intent, its earlier turns and its policies into a bundle, with a proof for each."""

from collections.abc import Iterator

from msgspec import Raw

from brainloop.domain import merkle, retention
from brainloop.domain.envelope import Recorded, unseal
from brainloop.domain.events import Ruling
from brainloop.domain.loop import Loop
from brainloop.domain.project import PolicyProposed
from brainloop.domain.proofs import Bundle, Included
from brainloop.domain.streams import CONVERSATION, INTENT, PROJECT, TurnAdded
from brainloop.replay.bundle import manifest_of
from brainloop.replay.reading import no_intent
from brainloop.store.application import EventStore
from brainloop.store.signer import Signer


def export(store: EventStore, signer: Signer, project: str, intent_id: str, since: int) -> Bundle:
    """`store` must be this call's own."""
    events = dict(sorted(_gathered(store, project, intent_id), key=lambda it: it[0]))
    checkpoint = signer.checkpoint()
    with signer.tree() as tree:
        included = [
            Included(
                position,
                Raw(recorded.data),
                tuple(merkle.inclusion_proof(position - 1, checkpoint.size, tree.subtree)),
            )
            for position, recorded in events.items()
        ]
    manifest = manifest_of(project, intent_id, checkpoint, [it.hash for it in events.values()])
    return Bundle(
        format="brainloop.bundle/1",
        project=project,
        intent_id=intent_id,
        checkpoint=checkpoint.text,
        manifest=signer.sign(manifest),
        since=since,
        consistency=signer.consistency(since, checkpoint.size),
        events=included,
    )


def _gathered(store: EventStore, project: str, intent_id: str) -> Iterator[tuple[int, Recorded]]:
    def read(name: str) -> list[tuple[int, Recorded]]:
        placed = store.placed(f"{project}/{name}")
        return [(position, unseal(store.opened(data))) for position, data in placed]

    loop: Loop | None = store.stream(f"{project}/{INTENT}{intent_id}").state
    if loop is None:
        raise no_intent(intent_id)
    ids, policies = {intent_id}, set()
    if loop.intent.conversation:
        turns = read(CONVERSATION + loop.intent.conversation)
        ids |= _earlier(intent_id, [it.event for _, it in turns if isinstance(it.event, TurnAdded)])
        yield from (it for it in turns if it[1].head.facts.get("intent_id") in ids)
    for each in ids:
        for position, recorded in read(INTENT + each):
            if recorded.withheld:
                raise retention.unavailable(recorded.withheld, each)
            if isinstance(recorded.event, Ruling):
                policies |= {recorded.event.policy, recorded.event.trial}
            yield position, recorded
    for position, recorded in read(PROJECT):  # its keys and halts are nobody else's business
        if isinstance(recorded.event, PolicyProposed) and recorded.event.version in policies:
            yield position, recorded


def _earlier(intent_id: str, turns: list[TurnAdded]) -> set[str]:
    """The turns whose results its rules could see."""
    latest = {it.intent_id: it for it in turns}
    own = latest.get(intent_id)
    return {
        it.intent_id
        for it in latest.values()
        if own and it.agent == own.agent and it.started_ns <= own.started_ns
    }
