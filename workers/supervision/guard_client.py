"""The pool process's end of the guard: it starts sessions and waits for their results."""

import logging
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NoReturn

from django.db import connections

from workers.protocol.capture import Capture
from workers.protocol.expiry import Expiry
from workers.protocol.messages import Cause, Channel, Next, Ping, Printed, Result, Start, Stop
from workers.supervision import children
from workers.supervision.guard import Guard
from workers.supervision.output_log import OutputLog

PING_SECONDS = 0.25
UNANSWERED_PINGS = 120

# It reads process groups from the guard. Being no Python process, it survives `pkill -9 -f celery`.
# A command such as `timeout` makes a group of its own, so on Linux it kills each group of the job's session.
BACKSTOP = """
trap "" HUP INT QUIT TERM
while read line; do group=$line; done
[ -n "$group" ] || exit
kill -9 -$group
for stat in /proc/[0-9]*/stat; do
    read -r line < $stat && set -- ${line##*) } && [ "$4" = $group ] && kill -9 -$3
done
"""

#: Asked at every ping, with any new output: whether to end the job.
Watcher = Callable[[Capture | None], Cause | None]

logger = logging.getLogger(__name__)


class GuardClient:
    """Forks a guard and talks to it. Make it early: the guard, and every runner, is a copy of the process."""

    def __init__(self, expiry: Expiry) -> None:
        self._expiry, self.log = expiry, OutputLog()
        self._fork_guard()

    def ensure_guard(self) -> int:
        """The guard's process id; a new one's, if the old one was killed."""
        self._channel.exchange()
        if not self._channel.is_open:
            self._bury_guard()
            self._fork_guard()
        return self._pid

    def start(self, start: Start, watcher: Watcher) -> Result:
        self._unanswered, self._pinged_at = 0, time.monotonic()
        return self.ask(start, watcher)

    def ask(self, message: Start | Next, watcher: Watcher) -> Result:
        self._channel.send(message)
        self._latest = Capture()
        while not (result := self.poll(watcher, PING_SECONDS)):
            pass
        return result

    def poll(self, watcher: Watcher, seconds: float = 0) -> Result | None:
        """Pass on what the watcher says, and return the session's result if there is one."""
        output, message, ping_at = None, None, time.monotonic() + PING_SECONDS
        while time.monotonic() < ping_at and (message := self._channel.receive(seconds)):
            if isinstance(message, Result):
                self.log.finish()
                return message
            self._unanswered, seconds = 0, 0
            if isinstance(message, Printed):
                self.log.add(message.text)
            else:
                output = message.capture or output
        self._latest = output or self._latest
        if (not self._channel.is_open and not message) or self._unanswered > UNANSWERED_PINGS:
            self._bury_guard()
            return Result(self._latest, cause=Cause.GUARD_DIED)
        cause = watcher(output)
        if time.monotonic() - self._pinged_at >= PING_SECONDS:
            self._unanswered, self._pinged_at = self._unanswered + 1, time.monotonic()
            self._channel.send(Ping())
            if cause:
                self._channel.send(Stop(cause))
        return None

    def abandon(self) -> None:
        """End whatever runs. The next session gets a new guard."""
        self._channel.close()
        self._bury_guard(kill=False)

    def _fork_guard(self) -> None:
        connections.close_all()
        with ExitStack() as descriptors:  # a step that fails must not make a shortage worse
            reading, writing = os.pipe()
            for end in (reading, writing):
                descriptors.callback(os.close, end)
            self._backstop = subprocess.Popen(
                ["/bin/sh", "-c", BACKSTOP], stdin=reading, stderr=subprocess.DEVNULL, start_new_session=True
            )
            ours, theirs = socket.socketpair()
            descriptors.enter_context(theirs)
            self._pid = os.fork()
            if not self._pid:
                _be_guard(theirs, writing, self._expiry)
        self._channel, self._latest = Channel(ours), Capture()
        self._unanswered, self._pinged_at, self._buried = 0, 0.0, False

    def _bury_guard(self, kill: bool = True) -> None:
        if not self._buried:
            self._buried = True
            if kill:
                os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._backstop.wait()
            self._channel.close()


def _be_guard(end: socket.socket, backstop: int, expiry: Expiry) -> NoReturn:
    try:
        os.setsid()
        children.let_go_of_inherited(keep=[2, end.fileno(), backstop])
        Guard(Channel(end), backstop, expiry).serve()
    except BaseException:
        logger.exception("guard_failed")
    finally:
        os._exit(0)
