"""Start Python programs without paying a second for the imports of Django, Celery and the like.

`Forked` and `run` hand a command to tests/rig/fork_server.py. What comes of it is a real process, with its
own session, environment, folder and streams. But it shares memory with the server, and `ps` and /proc show
the server's command line and variables. Where that matters, ask for a `fresh` cluster or host.
"""

import atexit
import functools
import itertools
import json
import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import psutil

from tests.rig.waiting import DEADLINE

#: What Python, or a library as it is imported, takes from the environment. A server has its own for good.
READ_EARLY = re.compile(r"PYTHON(?!PATH$)|LANG|LC_|LD_|TZ$|C_|CELERY_|KOMBU_|PSYCOPG_|FORKED_BY")
_turns = itertools.cycle(range(2))  # two servers, so that a Beat and its worker hash strings differently


def can_start(command):
    """Whether this is a plain Python command, on the system where forking it is known to be safe."""
    python, *arguments = map(str, command)
    match arguments[arguments[:1] == ["-S"] :]:
        case ["-m", "celery" | "django" | "gunicorn", *_] | ["-c", _]:
            is_plain = True
        case others:
            is_plain = bool(others) and others[0].endswith("/manage.py")
    return is_plain and python == sys.executable and sys.platform == "linux"


class Forked:
    """As much of `subprocess.Popen` as the rig uses."""

    def __init__(self, command, *, env, cwd, stdout, stderr):
        self.args = [str(part) for part in command]
        early = frozenset(item for item in env.items() if READ_EARLY.match(item[0]))
        self._line, theirs = socket.socketpair()
        weakref.finalize(self, self._line.close).atexit = False
        with theirs:
            streams = [theirs.fileno(), stdout.fileno(), stderr.fileno()]
            socket.send_fds(_server(early, next(_turns)), [b"."], streams)
        self._line.sendall(json.dumps([self.args[1:], env, str(cwd)], default=str).encode() + b"\n")
        with self._line.makefile("rb", buffering=0) as answers:
            self.pid = int(answers.readline())

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0 if self._runs() else DEADLINE)  # the status comes a moment after the end

    def wait(self, timeout):
        with selectors.PollSelector() as selector:
            selector.register(self._line, selectors.EVENT_READ)
            if not selector.select(timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
        return int(self._line.recv(16, socket.MSG_PEEK))  # left there for whoever asks next

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def _runs(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE


def run(command, *, env, cwd, fresh=False, merged=False):
    """Run a program to its end, and return it with its output. If `merged`, `stdout` has both streams."""
    start = subprocess.Popen if fresh or not can_start(command) else Forked
    with tempfile.TemporaryFile("a+") as stdout, tempfile.TemporaryFile("a+") as stderr:
        process = start(command, env=env, cwd=cwd, stdout=stdout, stderr=stdout if merged else stderr)
        try:
            status = process.wait(DEADLINE)
        finally:
            process.send_signal(signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


@functools.cache
def _server(early, _turn):
    """The socket of a new server, which ends when that is closed."""
    requests, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), str(theirs.fileno())],
            env={"PATH": os.environ["PATH"], "RIG_PROCESS": "-" * 32, **dict(early)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    atexit.register(server.wait)
    atexit.register(requests.shutdown, socket.SHUT_WR)
    return requests
