"""A trace's root, which names its subject, is the last of its spans to arrive."""

import pytest

import brainloop
from tests.importing.logs import stored_bytes
from tests.support import Server
from tests.traces.otlp import TRACE, Project, span, tool, traces

HEADERS = {"BrainLoop-Subject": "user.id"}
EARLIER, LATER = "1" * 32, "2" * 32


def root(subject, attribute="brainloop.subject", **fields):
    return span(1, None, {attribute: subject, "input.value": "I am Zoe Quill"}, **fields)


def in_clear(project, *texts):
    stored = stored_bytes(project.server.folder)
    return [text for text in texts if text.encode() in stored]


@pytest.mark.parametrize("known_by", ["a header", "an earlier trace"])
def test_spans_before_the_subject_are_never_stored_in_clear(project, known_by):
    headers = HEADERS if known_by == "a header" else {}
    if not headers:
        project.send(root("cust-6", trace=EARLIER))
    project.send(tool(2, output="Lives at 9 Elm Row"), headers=headers)
    project.send(root("cust-7", "user.id" if headers else "brainloop.subject"), headers=headers)
    keyring = project.client.core.connection.transport.service.committer.store.keyring
    keys = keyring.ids()

    assert in_clear(project, "Elm Row", "Zoe Quill", "cust-7") == []
    assert project.story().spans[-1].output == "Lives at 9 Elm Row"
    assert project.client.intents()[0].goal == "I am Zoe Quill"

    assert project.client.erase("cust-7").were_clear == 0
    assert len(keys - keyring.ids()) == 2  # the subject's, and the trace's own
    assert "Elm Row" not in str(project.client.events(TRACE))
    assert project.client.verify().ok


def test_a_senders_first_trace_is_in_clear_until_it_names_a_subject_and_is_erased_too(project):
    project.send(tool(2, output="Lives at 4 Oak Lane"))
    project.send(root("cust-7"))

    assert project.client.erase("cust-7").were_clear == 2
    project.send(tool(3, output="Lives at 4 Oak Lane"))

    assert in_clear(project, "Oak Lane") == []
    assert project.figures("completed", "actions") == (1, 1)


def test_the_traces_of_a_sender_that_names_no_subject_can_still_be_searched(project):
    project.send(root("cust-7"), key=project.key("agent", "support"))
    project.send(tool(2, output="Disk full", trace=LATER), key=project.key("agent", "backups"))

    assert [it.id for it in project.client.intents(search="Disk full")] == [LATER]


def test_a_header_does_not_hide_the_usual_attribute(project):
    project.send(root("cust-7"), headers=HEADERS)

    assert project.client.erase("cust-7").intents == 1


def test_while_the_keyring_is_away_the_sender_must_try_again(folder):
    with brainloop.open(folder) as client, Server(folder) as server:
        project = Project(server, "default", client)
        project.send(root("cust-6", trace=EARLIER))
        (folder / "keyring").rename(folder / "away")
        refused = project.post(traces(root("cust-7")))
        (folder / "away").rename(folder / "keyring")
        project.send(root("cust-7"))

    assert (refused.status, "keyring" in refused.json()["message"]) == (503, True)


def test_a_trace_that_is_sent_again_with_its_subject_mapped_can_be_erased(project):
    spans = root("cust-7", "user.id"), tool(2)
    project.send(*spans)
    project.send(*spans, headers=HEADERS)

    assert project.client.erase("cust-7").intents == 1
    assert project.figures("completed", "actions") == (1, 1)
