"""Where the data lives. Each of store, log and ClickHouse is chosen by its own setting."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from brainloop.domain.errors import BrainLoopError

_NAMES = ("store", "kafka", "clickhouse", "topic", "keyring", "archive")


@dataclass(frozen=True)
class Settings:
    folder: Path
    store: str | None = field(default=None, repr=False)  # URLs can hold passwords
    kafka: str | None = None
    clickhouse: str | None = field(default=None, repr=False)
    topic: str = "brainloop.events"
    keyring: str | None = None
    archive: str | None = None

    @property
    def sqlite_file(self) -> Path:
        return self.folder / "events.sqlite"

    @property
    def keyring_folder(self) -> Path:
        return Path(self.keyring or self.folder / "keyring").expanduser().resolve()

    @property
    def archive_folder(self) -> Path:
        return Path(self.archive or self.folder / "archive").expanduser().resolve()

    def make_folder(self) -> Path:
        try:
            if not self.folder.is_dir():
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise self.unusable(error) from None
        return self.folder

    def unusable(self, error: OSError) -> BrainLoopError:
        message = f"Cannot use {self.folder} as the data folder: {error.strerror}."
        return BrainLoopError("ERR_INVALID", message)

    def environment(self) -> dict[str, str]:
        """For a child process. Arguments would show passwords in the process list."""
        own = {f"BRAINLOOP_{name.upper()}": getattr(self, name) or "" for name in _NAMES}
        return {**os.environ, **own, "BRAINLOOP_DATA": str(self.folder)}


def settings_from(data: str | os.PathLike[str] | None = None, **given: str | None) -> Settings:
    """What is not given comes from the variables `BRAINLOOP_…`."""
    folder = Path(data or os.environ.get("BRAINLOOP_DATA") or ".brainloop").expanduser().resolve()
    chosen = {
        name: value
        for name in _NAMES
        if (value := given.get(name) or os.environ.get(f"BRAINLOOP_{name.upper()}"))
    }
    return Settings(folder, **chosen)
