"""Functions for jails. Those that misbehave bound themselves, in case a limit does not hold."""

import asyncio
import ctypes
import getpass
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from brainloop import ActionContext, ActionFailed

calls = 0


def count(step: int = 1):
    global calls
    calls += step
    print("Printing is harmless.", b"\xff")
    return calls


def spin(seconds: float):
    until = time.process_time() + seconds
    held = bytearray(b"x") * (30 << 20)
    while time.process_time() < until:
        pass
    time.sleep(0.2)
    return len(held)


def ask(context: ActionContext):
    return context.ask("Too large", ["crop", "reject"], default="reject", timeout_ms=20_000)


async def ask_async(context: ActionContext):
    return await context.ask_async("Too large", ["crop", "reject"])


def refuse():
    raise ActionFailed("The belt is stopped.", code="ERR_BELT", suggested_action="Start it.")


def look(path: str):
    writable = [
        it for it in ("/", "/dev", "/usr", "/tmp", sys.prefix + "/lib") if os.access(it, os.W_OK)
    ]
    return {"exists": Path(path).exists(), "env": sorted(os.environ), "writable": writable}


def write(path: str, megabytes: int = 0):
    Path(path).write_bytes(b"x" + bytes(megabytes << 20))


def connect(port: int):
    socket.create_connection(("127.0.0.1", port), 5).close()


def fetch(port: int):
    urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=5)


def trace_itself():
    libc = ctypes.CDLL(None, use_errno=True)
    return libc.ptrace(0, 0, 0, 0), ctypes.get_errno()


def make_socket(family: int, kind: int):
    socket.socket(family, kind).close()


async def do_ordinary_work():
    import numpy as np

    with ProcessPoolExecutor(1) as pool:
        await asyncio.wrap_future(pool.submit(abs, -1))
    await asyncio.to_thread(subprocess.check_call, ["true"])
    with tempfile.TemporaryDirectory() as folder:
        sqlite3.connect(f"{folder}/db").executescript("PRAGMA journal_mode=wal; CREATE TABLE t(a)")
    socket.getaddrinfo("localhost", "https")
    return getpass.getuser(), np.linalg.det(np.eye(9)), int(os.environ["OMP_NUM_THREADS"]) <= 4


def hang():
    if os.fork() == 0:
        os.setsid()
    time.sleep(60)


def eat_memory():
    return len([bytearray(b"x") * (10 << 20) for _ in range(30)])


def eat_memory_together():
    for _ in range(8):
        if os.fork() == 0:
            held = bytearray(b"x") * (25 << 20)
            time.sleep(30)
            os._exit(len(held))
    time.sleep(30)


def fork():
    for _ in range(40):
        if os.fork() == 0:
            time.sleep(30)
            os._exit(0)


def leave_a_child():
    if os.fork() == 0:
        os.setsid()
        time.sleep(30)
        os._exit(0)


def flood_printing():
    for _ in range(64):
        sys.stdout.write("x" * (1 << 20))


def flood_output():
    return "x" * (20 << 20)


def flood_questions(context: ActionContext):
    for _ in range(1000):
        context.ask("Again?", ["yes"], default="yes")


def garble():
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
        if "socket" in os.path.realpath(f"/proc/self/fd/{name}"):
            os.write(int(name), b"\xff\x00 not json\n")


def crash():
    print("Out of film", flush=True)
    os._exit(3)
