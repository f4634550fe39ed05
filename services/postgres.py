"""PostgreSQL, from the system's packages."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from services.process import Process, Unavailable, free_ports


class Postgres(Process):
    def __init__(self) -> None:
        debian = [str(it) for it in sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
        initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *debian]))
        if initdb is None:
            raise Unavailable("PostgreSQL's `initdb` is not installed.")
        self.folder, password = Path(tempfile.mkdtemp(prefix="postgres-")), secrets.token_hex(12)
        (self.folder / "password").write_text(password)
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(self.folder, user)
        options = {"user": user, "cwd": self.folder}
        setup = "-D data -U brainloop -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        subprocess.run([initdb, *setup.split()], check=True, stdout=subprocess.DEVNULL, **options)
        [port] = free_ports(1)
        self._server = f"postgresql://brainloop:{password}@127.0.0.1:{port}"
        command = [Path(initdb).with_name("postgres"), "-D", "data", "-p", port, "-k", ""]
        super().__init__([*command, "-h", "127.0.0.1"], self.folder / "log", **options)

    def is_ready(self) -> bool:
        try:
            psycopg.connect(f"{self._server}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def database(self, name: str | None = None) -> str:
        """The URL of a new, empty one."""
        name = name or f"db_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self._server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._server}/{name}"

    def kill(self) -> None:
        """Its crash: every process ends at once, and the next start recovers from the WAL."""
        self.child.send_signal(signal.SIGQUIT)
        self.child.wait()

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder)
