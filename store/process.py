"""Settings for a process that is BrainLoop's alone. A user's own program never gets them."""

import gc
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import HEAVY_BYTES


def collect_garbage_rarely() -> None:
    """Call it once, when the imports are done."""
    gc.freeze()  # or each full collection would walk every library's objects
    gc.set_threshold(20_000)  # a batch's objects are gone before a collection would look at them


@contextmanager
def capped_memory(remedy: str) -> Iterator[None]:
    """Work that outgrows the limit is refused, and the process lives on."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    most = HEAVY_BYTES if soft == resource.RLIM_INFINITY else min(soft, HEAVY_BYTES)
    resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
    try:
        yield
    except MemoryError:
        message = f"It needs more than the limit of {most:,} bytes of memory: {remedy}."
        raise BrainLoopError("ERR_TOO_LARGE", message) from None
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
