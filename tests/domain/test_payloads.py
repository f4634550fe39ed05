import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brainloop.domain import limits, payloads
from brainloop.domain.payloads import MASK
from tests.domain.world import refused

# Put together here, so that no scanner takes the source for a leak.
BODY = "aB3dE6gH9" * 4
DASHES = "-" * 5
PEM = f"{DASHES}BEGIN RSA PRIVATE KEY{DASHES}\n%s\n{DASHES}END RSA PRIVATE KEY{DASHES}"
CREDENTIALS = [
    *(prefix + BODY for prefix in ("sk" + "-proj-", "sk" + "_live_", "ghp" + "_", "xox" + "b-")),
    "Bearer " + BODY,
    ".".join(["eyJ" + BODY] * 3),
    "postgres://app:" + BODY + "@db.example/x",
    "?api_key=" + BODY + "&page=2",
    json.dumps({"client_secret": BODY}),
    PEM % BODY,
    PEM % ("Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC\n\n" + BODY),
]


def masked(value):
    return json.loads(payloads.masked(json.dumps(value).encode()))


@pytest.mark.parametrize("credential", CREDENTIALS, ids=range(len(CREDENTIALS)))
def test_a_credential_is_masked_and_the_text_around_it_kept(credential):
    text = masked({"log": [f"before {credential} after"]})["log"][0]
    assert BODY not in text
    assert (text[:7], MASK in text, text[-6:]) == ("before ", True, " after")


@pytest.mark.parametrize("key", ["password", "X-Api-Key", "accessToken", "id_token", "Cookie"])
def test_a_value_under_a_secret_name_is_masked(key):
    assert masked({key: "hunter2", "n": 1}) == {key: MASK, "n": 1}


def test_json_escapes_do_not_hide_a_credential():
    url = json.dumps("https://app:" + BODY + "@db.example").replace("/", "\\/")
    for data in (url, '{"pass\\u0077ord": "' + BODY + '"}'):
        assert BODY.encode() not in payloads.masked(data.encode())


@pytest.mark.parametrize(
    "value",
    [
        "I forgot my password, and the key to the flat is a secret.",
        "The bearer of this letter flies to ASIA on task-2026-09-22-0000000001.",
        "sk-blue-winter-jacket-large",
        "https://example.com:8443/orders?id=7&mail=a@example.com",
        {"id": "0af7651916cd43dd8448eb211c80319c", "payment_id": "credit_card_4421486"},
        {"input_tokens": 25, "idempotency_key": "k1", "next_page_token": "p2", "paid_token": 3},
        {"password": "", "secret": False},
    ],
)
def test_business_text_and_ids_are_untouched(value):
    assert masked(value) == value


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*CREDENTIALS, "password=", "://a:", "@", " ", '"', MASK])))
def test_masking_twice_changes_nothing_more(pieces):
    once = masked(" ".join(pieces))
    assert masked(once) == once


@pytest.mark.parametrize("piece", ["eyJ-", "sk-", "bl_-", "://a:", "bearer ", 'secret" ', DASHES])
def test_a_large_text_of_near_misses_comes_through_unchanged(piece):
    """At this size, a pattern that backtracks over the text would never return."""
    text = "key " + piece * (400_000 // len(piece))
    assert masked(text) == text


def test_nan_and_half_an_emoji_are_repaired():
    assert payloads.parse('[NaN, "\\ud83d", "a\\u0000"]') == [None, "\ufffd", "a\0"]


def test_what_is_not_json_is_invalid():
    with refused("ERR_INVALID"):
        payloads.parse("{")
    with refused("ERR_INVALID"):
        payloads.encode(object())


def test_nesting_is_bounded():
    deepest = json.loads("[" * limits.NESTING + "]" * limits.NESTING)
    assert payloads.cut_if_large(deepest) == deepest
    with refused("ERR_TOO_LARGE"):
        payloads.cut_if_large([deepest])


def test_a_large_output_is_cut_and_says_so():
    cut = payloads.cut_if_large("x" * limits.OUTPUT_BYTES)
    assert (cut["cut"], cut["bytes"]) == (True, limits.OUTPUT_BYTES + 2)
