"""Users' files, read on the client's side."""

import os
from pathlib import Path

from brainloop.domain import requests
from brainloop.domain.errors import BrainLoopError


def read_policy(file: str | os.PathLike[str] | requests.PolicyText) -> requests.PolicyText:
    if isinstance(file, requests.PolicyText):
        return file
    try:
        return requests.PolicyText(text=Path(file).read_text("utf-8-sig"), file=str(file)[-1000:])
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BrainLoopError("ERR_INVALID", f"{file} is not UTF-8 text: save it as that.") from None
