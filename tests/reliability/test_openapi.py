"""Schemathesis makes up requests from the OpenAPI document. BRAINLOOP_TEST_SCALE asks for more."""

import subprocess

import pytest

import brainloop
from tests.support import SCALE, SUPPORT_POLICY, UV, Server, looked_up, refund

# In an environment of its own, because it needs an older jsonschema-rs.
_RUN = [UV, "tool", "run", "--quiet", "--from", "schemathesis==4.32.5", "schemathesis", "run"]
_AIMED = 'intent_id = "i1"\nconversation = "chat"\nversion = "support@1"\nstep = "d2"\n'


@pytest.mark.parametrize("ids", ["known", "made up"][:SCALE])
def test_no_request_gets_a_5xx(folder, tmp_path, ids):
    with brainloop.open(folder) as client:
        client.apply_policy(SUPPORT_POLICY)
        looked_up(client, "i1", conversation="chat")
        client.propose("i1", refund(200, id="d2"))
    known = _AIMED if ids == "known" else ""
    with Server(folder, "--role", "api") as server:
        header = f'headers = {{Authorization = "Bearer {server.key("fuzz-b81f", "admin")}"}}'
        (tmp_path / "schemathesis.toml").write_text(f"{header}\n[parameters]\nwait_s = 0\n{known}")
        options = {
            "checks": "not_a_server_error",
            "phases": "fuzzing",
            "max-examples": 3 * SCALE,
            "seed": 1,
            "request-timeout": 120,
            "suppress-health-check": "all",
            "exclude-path-regex": "^/v1/webhooks",  # they would send to any address it made up
        }
        command = [*_RUN, f"{server.url}/openapi.json", *(f"--{k}={v}" for k, v in options.items())]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(done.stdout[-20_000:], done.stderr)
    assert done.returncode == 0
    assert "passed" in done.stdout
