"""The system call filter of every jail, compiled by the host's libseccomp."""

import ctypes
import errno
import os
from functools import cache
from tempfile import TemporaryFile

from brainloop.harness.plugin import unavailable

# Parts of the kernel that no action needs, and that namespaces share or that are often exploited.
_REFUSED = (
    *("add_key", "keyctl", "request_key", "bpf", "perf_event_open", "syslog", "userfaultfd"),
    *("io_uring_setup", "io_uring_enter", "io_uring_register", "modify_ldt", "vmsplice"),
    *("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "kcmp"),
    *("mount", "umount2", "pivot_root", "fsopen", "open_tree", "setns", "unshare"),
    *("open_by_handle_at", "fanotify_init", "quotactl", "move_pages", "migrate_pages"),
    *("init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load"),
)
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16  # the sockets left; name lookups use netlink
# From seccomp.h.
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_EQUAL, _ABOVE = 4, 6


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("unused", ctypes.c_uint64),
    )


def open_filter() -> int:
    """A new descriptor for bubblewrap's `--seccomp`. Raises ActionFailed without libseccomp."""
    with TemporaryFile() as file:
        os.pwrite(file.fileno(), _program(), 0)
        return os.dup(file.fileno())


@cache
def _program() -> bytes:
    """A call made for another architecture, which would pass by these rules, kills its thread."""
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise unavailable("libseccomp 2.5 or later is not installed") from None
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def refuse(name: str, *only_if: _Comparison) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        tests = (_Comparison * len(only_if))(*only_if)
        if library.seccomp_rule_add_array(rules, _REFUSE, number, len(tests), tests):
            raise unavailable(f"libseccomp cannot filter {name}: it needs version 2.5 or later")

    for name in _REFUSED:
        refuse(name)
    refuse("socket", _Comparison(0, _ABOVE, _NETLINK))
    for family in set(range(_NETLINK)) - {_UNIX, _INET, _INET6}:
        refuse("socket", _Comparison(0, _EQUAL, family))
    with TemporaryFile() as file:
        if library.seccomp_export_bpf(rules, file.fileno()):
            raise unavailable("libseccomp could not compile the filter")
        file.seek(0)
        return file.read()
