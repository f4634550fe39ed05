"""`make services`. The data is thrown away when it ends."""

import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from services.kafka import ROOT, Kafka
from services.postgres import Postgres
from services.process import Unavailable

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _end(*_: object) -> None:
    """Once: make passes a signal on, and a second one would cut the cleaning short."""
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    file = ROOT / ".services" / "env"
    file.unlink(missing_ok=True)
    for ending in _ENDINGS:
        signal.signal(ending, _end)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-")))
        store = stack.enter_context(Postgres()).database("brainloop")
        kafka = stack.enter_context(Kafka(folder))
        stack.callback(file.unlink, missing_ok=True)
        partial = file.with_suffix(".partial")
        partial.touch(mode=0o600)
        partial.write_text(f"BRAINLOOP_STORE={store}\nBRAINLOOP_KAFKA={kafka.servers}\n")
        partial.rename(file)
        print("Kafka and PostgreSQL are ready. Ctrl-C ends them and deletes their data.")
        print("In another terminal:  export $(cat .services/env)", flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except Unavailable as error:
        sys.exit(str(error))
