"""Starts a job's process, and finds and signals all that descend from it."""

import codecs
import ctypes
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

import psutil

from scheduling import conf, shortages
from workers.protocol.masking import Masker
from workers.protocol.messages import Channel, Launch

PR_SET_CHILD_SUBREAPER = 36
CAUGHT_SIGNALS = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGCHLD,
)


@dataclass
class Child:
    launch: Launch
    pid: int
    output: int | None
    channel: Channel | None = None
    status: int | None = None
    decoder: codecs.IncrementalDecoder = field(
        default_factory=partial(codecs.getincrementaldecoder("utf-8"), errors="replace")
    )

    def __post_init__(self) -> None:
        self.masker = Masker(self.launch.secrets.values())

    def read(self) -> str:
        """What is in the pipe now. One read empties it, so a flood cannot keep the guard from its clock."""
        if self.output is None:
            return ""
        try:
            data = os.read(self.output, 1 << 20)
        except BlockingIOError:
            return ""
        if not data:
            os.close(self.output)
            self.output = None
        return self.masker.feed(self.decoder.decode(data, final=not data))

    def close(self) -> None:
        if self.output is not None:
            os.close(self.output)
        if self.channel:
            self.channel.close()


def start(launch: Launch, runner: Callable[[Channel], NoReturn]) -> Child:
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    try:
        return (
            _execute(launch, launch.argv, reading, writing)
            if launch.argv
            else _fork(launch, runner, reading, writing)
        )
    except BaseException:
        os.close(reading)
        raise
    finally:
        os.close(writing)


def _execute(launch: Launch, argv: list[str], reading: int, writing: int) -> Child:
    with tempfile.TemporaryFile() if launch.stdin else open(os.devnull, "r+b") as stdin:  # noqa: PTH123
        stdin.write(launch.stdin.encode())
        stdin.seek(0)
        process = subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=writing,
            stderr=writing,
            env=launch.env,
            cwd=launch.cwd,
            start_new_session=True,
            preexec_fn=None if launch.nice is None else partial(_set_nice, launch.nice),
        )
    process.returncode = 0  # the guard reaps it; Popen must not try to
    return Child(launch, process.pid, reading)


def _fork(launch: Launch, runner: Callable[[Channel], NoReturn], reading: int, writing: int) -> Child:
    if launch.cwd:
        os.close(os.open(launch.cwd, os.O_RDONLY | os.O_DIRECTORY))  # fail here, as Popen would
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return Child(launch, pid, reading, Channel(ours))
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in CAUGHT_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        let_go_of_inherited(keep=[1, 2, theirs.fileno()])
        become_subreaper()
        conf.forget_secrets(but=launch.secrets.values())
        os.environ.update(launch.env)
        os.chdir(launch.cwd or ".")
        if launch.nice is not None:
            _set_nice(launch.nice)
        runner(Channel(theirs))
    finally:
        os._exit(70)


def _set_nice(nice: int) -> None:
    try:
        os.setpriority(os.PRIO_PROCESS, 0, nice)
    except OSError as error:
        os.write(2, f"[horolog] Warning: the priority could not be set to nice {nice}: {error}\n".encode())


def let_go_of_inherited(keep: Collection[int]) -> None:
    """After a fork, so that the parent's peers see it close its sockets and pipes.

    They are not closed but pointed at nothing: inherited objects may yet close the same numbers.
    """
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in {int(name) for name in os.listdir("/dev/fd")} - {*keep, nothing}:  # noqa: PTH208
        with suppress(OSError):
            if descriptor == 0 or not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.dup2(nothing, descriptor, inheritable=descriptor <= 2)
    os.close(nothing)


def become_subreaper() -> None:
    """Orphans then become our children, so a daemon's double fork or `setsid` does not escape."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def reap() -> tuple[dict[int, int], bool]:
    """The exit status of each child that has ended (minus a signal's number), and whether any is left."""
    ended = {}
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = os.waitstatus_to_exitcode(found[1])
    except ChildProcessError:
        return ended, False
    return ended, True


def wait_for_exit(child: Child, seconds: float) -> None:
    give_up = time.monotonic() + seconds
    while child.pid not in reap()[0] and time.monotonic() < give_up:
        time.sleep(0.002)


def signal_descendants(group: int, number: int) -> bool:
    """Whether any process could be signalled. One that `sudo` started may not."""
    reached, in_group = False, set()
    try:
        descendants = psutil.Process().children(recursive=True)
    except OSError as error:
        if not shortages.is_shortage(error):
            raise
        descendants, reached = [], True  # those outside the group are found by a later call
    for process in descendants:
        with suppress(OSError):
            if os.getpgid(process.pid) == group:
                in_group.add(process)
    with suppress(OSError):
        os.killpg(group, number)
        reached = True
    for process in set(descendants) - in_group:  # a trap should run once
        with suppress(psutil.Error):
            process.send_signal(number)
            reached = True
    return reached


def group_exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True
