"""Helper threads that nothing has to queue for, and that a hung function cannot keep from exiting.

They are reused and never end, which jails rely on: the kernel kills a jail when the thread that
started it ends.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Future[Any], Callable[[], Any]]]

_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


def start(function: Callable[[], T]) -> Future[T]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_serve, args=(inbox,), name="harness", daemon=True).start()
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = copy_context()
    inbox.put((future, lambda: context.run(function)))
    return future


def _serve(inbox: _Inbox) -> None:
    while True:
        _settle(inbox, *inbox.get())


def _settle(inbox: _Inbox, future: Future[Any], function: Callable[[], Any]) -> None:
    try:
        result = function()
    except BaseException as error:
        _idle.append(inbox)
        future.set_exception(error)
    else:
        _idle.append(inbox)
        future.set_result(result)
