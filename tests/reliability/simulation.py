"""Two nodes on one store, and callers whose messages are delayed, repeated and lost.

Everything follows from the seed. The store, its commits and the Loop are the real ones.
"""

import random
from collections import Counter, deque
from contextlib import contextmanager, suppress
from itertools import count

import msgspec

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.project import apply_policy
from brainloop.domain.requests import Item
from brainloop.domain.views import Caller
from brainloop.ingest.dispatch import Dispatcher
from brainloop.ingest.timers import fire_due
from brainloop.server.batches import job_for, replies_from
from brainloop.store.committer import Committer
from brainloop.store.opening import open_store
from tests.support import Clock

POLICY = """
name: shop
approval_expires_s: 900
actions:
  look: {effect: read, limits: {timeout_s: 120}, fallback_plan: {retry_times: 1}}
  pay: {effect: write, limits: {timeout_s: 120}, fallback_plan: {retry_times: 0}}
quotas: [{id: once, action: pay, per: params.order, max_count: 1}]
rules: [{id: large, action: pay, ask: params.amount > %d}]
"""
SECRET = "sk-proj-" + "Zq7" * 16
AGENT, PERSON = Caller("shop", "agent", "default"), Caller("ana", "approver", "default")
ADMIN = Caller("root", "admin", "default")
_AT_ONCE = 40


class Node:
    def __init__(self, settings):
        self.committer, self.fault = Committer(open_store(settings)), None
        recorder = self.committer.store.recorder
        exclusive = recorder.exclusive

        @contextmanager
        def failing():
            fault, self.fault = self.fault, None  # so only the outermost one fails
            with exclusive() as held:
                yield held
                if fault == "commit failed":
                    raise BrainLoopError("ERR_UNAVAILABLE", "Nothing was stored.")
            if fault == "commit failed once durable":
                raise BrainLoopError("ERR_UNAVAILABLE", "The store's answer was lost.")

        recorder.exclusive = failing


class Message:
    def __init__(self, script, caller, kind, intent, body):
        self.script, self.caller, self.kind, self.body = script, caller, kind, body
        self.intent, self.answer = intent, None

    def item(self, **changes):
        body = msgspec.Raw(msgspec.json.encode(self.body | changes))
        return Item(type=self.kind, intent_id=self.intent, body=body)


class Simulation:
    def __init__(self, settings, seed):
        self.dice, self.clock, self._settings = random.Random(seed), Clock(), settings
        self.nodes = [Node(settings), Node(settings)]
        self.seen = Counter()  # commands, faults and refusals
        self.accepted = {}  # by intent and command id: a step's ruling, or None
        self.spans = Counter()  # by trace, those that were acknowledged
        self.thresholds = []  # of each policy version
        self._numbers, self._pending, self._late = count(), [], deque(maxlen=2000)
        self._change_policy()

    def run(self, commands):
        while self.seen["commands"] < commands:
            while len(self._pending) < _AT_ONCE:
                script = self.dice.choices([self._governed, self._observed], [4, 1])[0]
                self._advance(script(f"{next(self._numbers):032x}"), None)
            self._upset()
            self._deliver()

    def finish(self):
        """Every caller gets its answers, and then every timer falls due."""
        while self._pending:
            self._deliver()
        self.nodes[0].fault = None
        for _ in range(4):
            self.clock.advance(10 * 86_400)
            fire_due(self.nodes[0].committer, self.clock)
        for node in self.nodes:
            node.committer.close()

    def _governed(self, intent):
        dice = self.dice
        yield AGENT, "intent", intent, {"id": intent, "goal": f"Pay, with {SECRET}"}
        if dice.random() < 0.1:
            self._advance(self._meddle(intent), None)
        for n in range(dice.randint(1, 3)):
            params = {"order": int(intent, 16) // 6, "amount": dice.choice([20, 70, 200])}
            action = {"action_type": dice.choice(["look", "pay", "pay"]), "params": params}
            step = {"id": f"d{n}", "kind": "act", "reason": "Next.", "actions": [action]}
            answer = yield AGENT, "decision", intent, step
            if answer and answer.ruling == "held":
                approval = {"id": f"a{n}", "step": f"d{n}", "approve": dice.random() < 0.8}
                answer = yield PERSON, "approval", intent, approval
            for contract in answer.contracts if answer and dice.random() < 0.97 else ():
                status = dice.choice(["SUCCESS"] * 6 + ["FAILED", "UNKNOWN"])
                report = {"id": f"r{n}", "action_id": contract.action_id, "status": status}
                yield AGENT, "report", intent, report | {"output": {"api_key": SECRET}}
        kind = dice.choice(["finish", "finish", "give_up"])
        yield AGENT, "decision", intent, {"id": "end", "kind": kind, "reason": "Over."}
        yield from self._judge(intent)

    def _meddle(self, intent):
        for do in self.dice.choice([["pause", "resume"], ["cancel"], ["take_over"]]):
            yield PERSON, "control", intent, {"id": do, "do": do}

    def _observed(self, trace):
        """Each span travels by itself, so the root comes at any point."""
        for n in range(self.dice.randint(1, 5)):
            span = {"id": f"s{n}", "kind": "model", "parent": "s0", "input_tokens": 7}
            span = span if n else {"id": "s0", "kind": "run"}
            span |= {"start_ns": self.clock.ns, "end_ns": self.clock.ns + 10**9}
            self._advance(self._once(AGENT, "spans", trace, {"id": trace, "spans": [span]}), None)
        yield from self._judge(trace)

    def _once(self, *message):
        yield message

    def _judge(self, intent):
        verdict = self.dice.choice(["right", "wrong"])
        yield PERSON, "verdict", intent, {"id": "v", "verdict": verdict}

    def _advance(self, script, answer):
        with suppress(StopIteration):
            self._pending.append(Message(script, *script.send(answer)))

    def _upset(self):
        dice, n = self.dice, self.dice.randrange(2)
        odds = {None: 900, "commit failed": 30, "commit failed once durable": 30, "timers": 60}
        odds |= {"crash": 6, "clock forward": 6, "clock back": 6, "policy change": 2}
        [fault] = dice.choices(list(odds), list(odds.values()))
        self.seen[fault] += 1
        self.clock.advance(dice.random())
        if fault == "crash":
            self.nodes[n].committer.close()
            self.nodes[n] = Node(self._settings)
        elif fault == "clock forward":
            self.clock.advance(dice.choice([60, 1000, 86_400]))
        elif fault == "clock back":
            self.clock.advance(-dice.choice([1, 60, 3600]))
        elif fault == "policy change":
            self._change_policy()
        elif fault == "timers":
            with suppress(BrainLoopError):  # its commit can fail like any other
                fire_due(self.nodes[n].committer, self.clock)
        elif fault:
            self.nodes[n].fault = fault

    def _change_policy(self):
        self.thresholds.append([100, 50][len(self.thresholds) % 2] + len(self.thresholds) % 7)
        text, node = POLICY % self.thresholds[-1], self.dice.choice(self.nodes)
        node.fault = None
        node.committer.write(
            lambda draft: Dispatcher(draft, ADMIN, self.clock).change_project(
                lambda project: apply_policy(project, text, "policy")
            )
        )

    def _deliver(self):
        """One commit, of new commands in any order, copies of old ones, and one with a used id."""
        dice, node = self.dice, self.dice.choice(self.nodes)
        new = dice.sample(self._pending, min(len(self._pending), dice.randint(1, 24)))
        old = [dice.choice(self._late) for _ in range(dice.randint(0, 3)) if self._late]
        sent = [(it, it.item()) for it in (*new, *old)]
        sent += [(None, it.item(reason="Other.")) for it in old[:1] if it.kind == "decision"]
        dice.shuffle(sent)
        self.seen["commands"] += len(sent)
        jobs = [job_for(it.caller if it else AGENT, item, self.clock) for it, item in sent]
        try:
            replies = replies_from(node.committer.write_all(jobs))
        except BrainLoopError:
            return self._check_cache(node, new)
        for (message, _), reply in zip(sent, replies, strict=True):
            if message is None:
                assert reply.problem.code == "ERR_ID_REUSED"
                self.seen["reused id"] += 1
            elif message.answer:
                self._check_repeat(message, reply)
            else:
                self._take(message, reply)
        return self._check_cache(node, new[:1] if dice.random() < 0.2 else [])

    def _check_repeat(self, message, reply):
        self.seen["duplicate"] += 1
        assert reply.duplicate, (message.body, reply)
        if message.kind != "spans" and message.answer.code != "KEPT":  # these tell how things stand
            assert reply.answer == message.answer, (message.body, reply, message.answer)

    def _take(self, message, reply):
        self._pending.remove(message)
        if reply.problem:
            assert reply.problem.status in (404, 409), (message.body, reply)
            self.seen[reply.problem.code] += 1
        else:
            message.answer = reply.answer
            self._late.append(message)
            self.seen[reply.answer.ruling] += 1
            if message.kind == "spans":
                self.spans[message.intent] += 1
            else:
                ruling = reply.answer.ruling if message.kind == "decision" else None
                self.accepted[message.intent, message.body["id"]] = ruling
        self._advance(message.script, reply.answer)

    def _check_cache(self, node, messages):
        for name in (f"intent/{it.intent}" for it in messages):
            cached = node.committer.read(lambda draft, name=name: draft.stream("default", name))
            if cached.version or node.committer.store.stored(cached.id):
                stored = node.committer.store.load(cached.id)
                assert (cached.hash, cached.state) == (stored.hash, stored.state)
