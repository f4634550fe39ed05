"""The rows of runners' leases. Those of one commit are written together, in two statements."""

from typing import Any

from brainloop.store.recorder import Recorder

_GRANT = """INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT (stream)
            DO UPDATE SET runner = excluded.runner, until_ns = excluded.until_ns"""
_RELEASE = "DELETE FROM leases WHERE stream = ? AND runner = ?"


class LeaseRows:
    """Grants are written before releases. So read a lease before granting it, unless it is new."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.granted: list[tuple[str, str, int]] = []  # stream, runner, until_ns
        self.released: list[tuple[str, str]] = []  # stream, runner

    def read(self, stream: str) -> list[Any]:
        self.write()
        return self._recorder.rows("SELECT runner, until_ns FROM leases WHERE stream = ?", stream)

    def write(self) -> None:
        for statement, rows in ((_GRANT, self.granted), (_RELEASE, self.released)):
            if rows:
                self._recorder.change(statement, rows)
                rows.clear()
