"""Keeps what one job does to the runner's process from the next job.

What is cheap and safe to put back is put back. After any other change, the runner has to be replaced.
"""

import ctypes
import decimal
import faulthandler
import fcntl
import gc
import locale
import logging
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path

import psutil
from django.db import connections
from django.utils import timezone, translation

from workers.supervision import children

MOST_KEPT_CONNECTIONS = 32
LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})
SIGNALS = sorted(signal.valid_signals())
TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)

#: A file's device and inode.
Identity = tuple[int, int]


class ProcessState:
    """This process as it is before its first job."""

    def __init__(self) -> None:
        self._environment, self._folder = dict(os.environb), Path.cwd()
        os.umask(umask := os.umask(0o077))
        self._umask, self._temporary_folder = umask, tempfile.tempdir
        self._filters, self._decimals = list(warnings.filters), decimal.getcontext().copy()
        self._process, self._libc = psutil.Process(), ctypes.CDLL(None)
        self._files = set(_open_files().values())
        self._settings = self._read_settings()

    def recover(self) -> bool:
        """Undo what a job has changed. False if something is left, so that no other job may run here."""
        try:
            self._restore()
            is_alone = threading.active_count() == 1 and not children.has_children()
            return is_alone and self._read_settings() == self._settings and not self._has_stray_files()
        except (OSError, ValueError, AttributeError, psutil.Error):  # a folder or a stream is gone
            return False

    def _restore(self) -> None:
        for timer in TIMERS:
            signal.setitimer(timer, 0)
        faulthandler.cancel_dump_traceback_later()
        signal.set_wakeup_fd(-1)
        os.umask(self._umask)
        os.chdir(self._folder)
        current = dict(os.environb)
        for name in current.keys() - self._environment.keys():
            del os.environb[name]
        os.environb.update(self._environment.items() - current.items())
        tempfile.tempdir = self._temporary_folder
        decimal.setcontext(self._decimals.copy())
        if warnings.filters != self._filters:
            warnings.resetwarnings()
            warnings.filters = list(self._filters)
        timezone.deactivate()
        translation.deactivate()

    def _read_settings(self) -> list[object]:
        return [*_system_settings(), *_python_settings(), *self._linux_settings()]

    def _linux_settings(self) -> list[object]:
        if sys.platform != "linux":
            return []
        # `os.putenv` and C libraries change the variables behind the back of `os.environ`.
        variables = ctypes.POINTER(ctypes.c_char_p).in_dll(self._libc, "environ")
        return [
            set(takewhile(bool, (variables[index] for index in count()))) if variables else set(),
            os.sched_getaffinity(0),
            os.sched_getscheduler(0),
            self._process.ionice(),
            Path("/proc/self/oom_score_adj").read_bytes(),
        ]

    def _has_stray_files(self) -> bool:
        """Whether a job left a descriptor open. Clients may keep their connections, and Django its SQLite."""
        opened = {number: file for number, file in _open_files().items() if file not in self._files}
        databases = _database_files() if opened else set()
        others = [number for number, file in opened.items() if file not in databases]
        return len(others) > MOST_KEPT_CONNECTIONS or not all(map(_is_connection, others))


def _system_settings() -> list[object]:
    return [
        [resource.getrlimit(limit) for limit in LIMITS],
        os.getpriority(os.PRIO_PROCESS, 0),
        (os.getuid(), os.geteuid(), os.getgid(), os.getegid(), os.getgroups(), _identity("/")),
        [signal.getsignal(number) for number in SIGNALS],
        signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        [(_identity(n), fcntl.fcntl(n, fcntl.F_GETFL), os.get_inheritable(n)) for n in (0, 1, 2)],
        (locale.setlocale(locale.LC_ALL), time.tzname, time.timezone),
    ]


def _python_settings() -> list[object]:
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return [
        [(each, each.closed, each.encoding, each.errors, each.line_buffering) for each in streams],
        (list(sys.path), sys.getrecursionlimit(), sys.gettrace(), sys.getprofile(), gc.isenabled()),
        (list(logging.root.handlers), logging.root.level, logging.root.manager.disable),
        socket.getdefaulttimeout(),
    ]


def _identity(file: int | str) -> Identity:
    status = os.stat(file)  # noqa: PTH116
    return status.st_dev, status.st_ino


def _open_files() -> dict[int, Identity]:
    found = {}
    for number in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):  # the listing's own descriptor
            found[number] = _identity(number)
    return found


def _database_files() -> set[Identity]:
    found = set()
    for connection in connections.all(initialized_only=True):
        for suffix in ("", "-wal", "-shm") if connection.vendor == "sqlite" else ():
            with suppress(OSError):
                found.add(_identity(f"{connection.settings_dict['NAME']}{suffix}"))
    return found


def _is_connection(descriptor: int) -> bool:
    try:
        end = socket.socket(fileno=descriptor)
    except OSError:
        return False
    try:
        end.getpeername()
    except OSError:
        return False
    finally:
        end.detach()
    return True
