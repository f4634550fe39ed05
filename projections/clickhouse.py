"""What queries ask of ClickHouse, whether it is embedded or a server."""

from collections.abc import Sequence
from typing import Protocol

import msgspec
from msgspec import Struct

from brainloop.domain.values import Object

_rows = msgspec.json.Decoder(Object).decode_lines


class Results(Struct):
    tables: list[list[Object]]
    position: int  # the rows hold every event up to this one
    lag: int  # acknowledged events that the rows do not hold yet


class EncodedResults(Struct):
    """Between processes."""

    tables: list[str]  # as JSON Lines
    position: int
    lag: int

    def results(self) -> Results:
        return Results([_rows(it) for it in self.tables], self.position, self.lag)


class ClickHouse(Protocol):
    def query(
        self, queries: Sequence[str], parameters: Object, *, fresh: bool, rebuild: bool = False
    ) -> Results:
        """With `fresh`, it first waits until the tables hold all that is acknowledged."""

    def close(self) -> None: ...
