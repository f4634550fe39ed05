import subprocess

import pytest

import brainloop
from services.kafka import Kafka
from services.process import Unavailable
from tests.support import run_cli

_LOGIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_ana="open-sesame";'


def test_sasl_over_tls(tmp_path, folder, monkeypatch):
    key, certificate, both = (tmp_path / f"{it}.pem" for it in ("key", "certificate", "both"))
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    )
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    secured = {
        "listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:SASL_SSL,CONTROLLER:PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": both,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.outside.plain.sasl.jaas.config": _LOGIN,
    }
    try:
        kafka = Kafka(tmp_path, extra=secured)
    except Unavailable as error:
        pytest.skip(str(error))
    with kafka:
        monkeypatch.setenv("BRAINLOOP_KAFKA", kafka.outside)
        for name, value in {
            "USERNAME": "ana",
            "PASSWORD": "open-sesame",
            "CAFILE": certificate,
        }.items():
            monkeypatch.setenv(f"BRAINLOOP_KAFKA_{name}", str(value))
        with brainloop.open(folder) as client:
            client.open_intent("Go", agent="a")
            assert client.kpis()["intents"] == 1

        restore = ("--data", tmp_path / "new", "restore", "--from", "kafka")
        for wrong in ({"BRAINLOOP_KAFKA_PASSWORD": "guesswork"}, {"BRAINLOOP_KAFKA_CAFILE": ""}):
            error = run_cli(*restore, env=wrong, code=2).stderr
            print(error)
            assert "Kafka at" in error
            assert not [it for it in ("guesswork", "open-sesame") if it in error]
