"""The real ClickHouse engine behind as much of its HTTP interface as clickhouse-connect uses.

chDB cannot listen, so this stands in for a server. Run as a module, with a folder and a port.
"""

import os
import re
import secrets
import sys
import tempfile
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import urllib3

from services.process import Process, free_ports

_LOGIN = "brainloop:p@ss"
_OF_HTTP = re.compile(
    r"query$|query_id|session_id|database|param_|wait_end|client_proto|.*http|send_progress"
)


class Front(Process):
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        [self._port] = free_ports(1)
        command = [sys.executable, "-m", "tests.clickhouse_front", folder, self._port]
        super().__init__(command, folder / "log", cwd=Path(__file__).parent.parent)

    def is_ready(self):
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://127.0.0.1:{self._port}/ping", retries=False)
        return False

    def database(self):
        """The URL of one that does not exist yet, on BRAINLOOP_TEST_CLICKHOUSE if that is set."""
        own = f"http://{_LOGIN.replace('@', '%40')}@127.0.0.1:{self._port}"
        return f"{os.environ.get('BRAINLOOP_TEST_CLICKHOUSE', own)}/db_{secrets.token_hex(4)}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1
    session = None  # of this connection

    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        if url.path == "/ping":
            return self._reply(200, b"Ok.\n")
        if self.headers["Authorization"] != f"Basic {b64encode(_LOGIN.encode()).decode()}":
            return self._reply(403, b"Code: 516. Authentication failed. (AUTHENTICATION_FAILED)")
        try:
            return self._reply(200, self._run(dict(parse_qsl(url.query, True)), body))
        except RuntimeError as error:
            return self._reply(500, str(error).encode())

    def _run(self, options, body):
        import chdb

        self.session = self.session or chdb.connect(sys.argv[1])
        run, text = self.session.query, options.get("query", "").encode() + b"\n" + body
        run(f"USE {options.get('database', 'default')}")
        for name, value in options.items():
            if not _OF_HTTP.match(name):
                run(f"SET {name} = '{value}'")
        params = {name[6:]: value for name, value in options.items() if name.startswith("param_")}
        if insert := re.match(rb"\s*(INSERT INTO \S+)\s+(FORMAT \w+)\s", text):
            with tempfile.NamedTemporaryFile(dir=sys.argv[1]) as file:
                file.write(text[insert.end() :])
                file.flush()
                run(f"{insert[1].decode()} FROM INFILE '{file.name}' {insert[2].decode()}")
            return b""
        named = re.search(rb"FORMAT (\w+)\s*$", text)
        form = named[1].decode() if named else "TabSeparated"
        return run(text.decode(), form, params=params).bytes() or b""

    def _reply(self, status, data):
        self.send_response(status)
        if code := status != 200 and re.match(rb"Code: (\d+)", data):
            self.send_header("X-ClickHouse-Exception-Code", code[1].decode())
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def finish(self):
        super().finish()
        if self.session:
            self.session.close()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    import chdb

    keeps_the_engine_open = chdb.connect(sys.argv[1])
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), _Handler).serve_forever()
