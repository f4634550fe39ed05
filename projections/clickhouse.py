"""What queries ask of ClickHouse, whether it is embedded or a server."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from brainloop.domain.values import Object


class Results(Struct):
    tables: list[list[Object]]
    position: int  # the rows hold every event up to this one
    lag: int  # acknowledged events that the rows do not hold yet


class ClickHouse(Protocol):
    def query(
        self, queries: Sequence[str], parameters: Object, *, fresh: bool, rebuild: bool = False
    ) -> Results:
        """With `fresh`, it first waits until the tables hold all that is acknowledged."""

    def close(self) -> None: ...
