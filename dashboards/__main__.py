"""`python -m brainloop.dashboards HOST PORT API_URL`. It ends when its standard input closes."""

import os
import sys
import threading
from pathlib import Path

from streamlit.web import cli

from brainloop.dashboards.look import THEME


def _end_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def main(host: str, port: str, api_url: str) -> None:
    os.environ["BRAINLOOP_URL"] = api_url
    os.environ.pop("BRAINLOOP_KEY", None)  # each visitor brings a key of their own
    options = {
        "server.address": host,
        "server.port": port,
        "server.headless": "true",
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": "false",
        "global.disableWidgetStateDuplicationWarning": "true",
        "runner.postScriptGC": "false",
        "logger.enableRich": "false",
        "client.toolbarMode": "minimal",
        "client.showErrorDetails": "none",
        **THEME,
    }
    threading.Thread(target=_end_with_parent, daemon=True).start()
    app = str(Path(__file__).with_name("app.py"))
    cli.main(["run", app, *(f"--{name}={value}" for name, value in options.items())])


if __name__ == "__main__":
    main(*sys.argv[1:])
