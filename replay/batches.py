"""Works through many intents in batches, with a process for each core if the log is long."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from functools import cache
from itertools import chain, islice
from typing import TypeVar

from brainloop.replay.reading import Reader
from brainloop.store.opening import open_store
from brainloop.store.process import collect_garbage_rarely
from brainloop.store.settings import Settings

T = TypeVar("T")
Job = Callable[[Reader, list[str]], T]  # it gets a batch of ids, and must be picklable
Watcher = Callable[[int, int], object]  # is told how many intents are done, and of how many

_INTENTS_A_BATCH = 100
_EVENTS_WORTH_A_POOL = 40_000  # a process takes half a second to start
_MOST_WORKERS = 8
_BATCHES_A_WORKER = 3  # under way at once, so that results do not pile up


def in_batches(
    reader: Reader, job: Job[T], ids: Collection[str] | None, watcher: Watcher | None
) -> Iterator[T]:
    """The job's result for each batch of these ids, or of all, in their order."""
    rest = reader.intent_ids() if ids is None else iter(ids)
    total = sum(1 for _ in reader.intent_ids()) if watcher and ids is None else len(ids or ())
    first = list(islice(rest, _INTENTS_A_BATCH))
    batches = chain([first], iter(lambda: list(islice(rest, _INTENTS_A_BATCH)), []))
    if len(first) == _INTENTS_A_BATCH and reader.store.recorder.position() >= _EVENTS_WORTH_A_POOL:
        results = _in_a_pool(reader, job, batches)
    else:
        results = (job(reader, batch) for batch in batches)
    for done, result in enumerate(results, start=1):
        if watcher:
            watcher(min(done * _INTENTS_A_BATCH, total), total)
        yield result


def _in_a_pool(reader: Reader, job: Job[T], batches: Iterator[list[str]]) -> Iterator[T]:
    import loky  # unlike `multiprocessing`, it does not run the caller's script again

    workers = min(loky.cpu_count(), _MOST_WORKERS)
    waiting: deque[Future[T]] = deque()
    with loky.ProcessPoolExecutor(workers) as pool:
        for batch in batches:
            waiting.append(pool.submit(_in_worker, job, reader.settings, reader.project, batch))
            if len(waiting) > _BATCHES_A_WORKER * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _in_worker(job: Job[T], settings: Settings, project: str, ids: list[str]) -> T:
    return job(_reader_of_worker(settings, project), ids)


@cache
def _reader_of_worker(settings: Settings, project: str) -> Reader:
    collect_garbage_rarely()
    return Reader(settings, open_store(settings), project)
