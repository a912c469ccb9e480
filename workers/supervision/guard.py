"""The process that starts a pool process's jobs and ends them. It does no database or Redis I/O."""

import math
import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

from scheduling import conf
from workers.protocol.expiry import Deadlines
from workers.protocol.messages import Cause, Channel, Ended, Launch, NotStarted, Ping, Start, Stop, wait
from workers.supervision import children
from workers.supervision.runner import Spare

FAREWELL_SECONDS = 2
#: The pool process starts a run without telling the guard, which so has to look at the deadlines this often.
LOOK_SECONDS = 0.5
RECHECK_SECONDS = 0.05
NEVER = math.inf


@dataclass
class _Child:
    """From its start until no process of it is left. Times are on the monotonic clock."""

    pid: int
    #: Its ends of its output pipe and, if it is a runner, of its socket.
    descriptors: list[int]
    ending: Ended
    kill_at: float = NEVER


class Guard:
    def __init__(self, client: Channel, backstop: int, deadlines: Deadlines) -> None:
        self._client, self._backstop, self._deadlines = client, backstop, deadlines
        self._grace = conf.kill_grace_seconds()
        self._child: _Child | None = None
        self._spare: Spare | None = None
        self._spare_at = 0.0
        self._wakeup, notify = os.pipe()
        os.set_blocking(notify, False)
        signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
        for number in children.CAUGHT_SIGNALS:  # caught and not ignored, or jobs would inherit the ignoring
            signal.signal(number, lambda *_: None)
        children.become_subreaper()

    def serve(self) -> None:
        try:
            while self._client.is_open:
                self._step()
        finally:
            self._discard_child(gently=self._deadlines.is_idle)
            self._discard_spare()

    def _step(self) -> None:
        ready = wait([self._client, self._wakeup], self._patience())
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
        if self._wakeup in ready or not ready or (self._child and self._child.kill_at < NEVER):
            self._reap()
        if self._client.fileno() in ready:
            for message in self._client.exchange():
                self._obey(message)
        self._watch_clock()

    def _patience(self) -> float | None:
        deadlines, now = self._deadlines, time.monotonic()
        if not self._child:
            return None if self._spare else self._spare_at - now
        if self._child.kill_at < NEVER:
            return RECHECK_SECONDS
        if deadlines.is_idle:
            return LOOK_SECONDS
        return min(deadlines.timeout.at - now, deadlines.lease.at - now, LOOK_SECONDS)

    def _obey(self, message: Start | Ping | Stop) -> None:
        match message:
            case Start():
                self._start(message)
            case Ping():
                self._client.send(message)
            case Stop() if self._child:
                self._end(self._child, message.cause)

    def _start(self, start: Start) -> None:
        launch, descriptors, began = start.launch, [], time.monotonic()
        self._discard_child(gently=True)
        self._deadlines.timeout.at += time.monotonic() - began  # that time is not the new job's
        try:
            descriptors = self._client.take_descriptors(1 if launch.argv else 2)
            if time.monotonic() < self._deadlines.lease.at:
                self._child = _Child(self._launch(launch, descriptors), descriptors, Ended(start.number))
                return
            self._client.send(Ended(start.number, cause=Cause.LEASE))
        except (OSError, ValueError) as error:
            self._client.send(NotStarted(start.number, error))
        _close(descriptors)

    def _launch(self, launch: Launch, descriptors: list[int]) -> int:
        if launch.argv:
            self._discard_spare()  # or it would count as left behind by the job
            pid = children.execute(launch, launch.argv, descriptors[0])
            os.write(self._backstop, b"%d\n" % pid)
            return pid
        if launch.cwd:
            os.close(os.open(launch.cwd, os.O_RDONLY | os.O_DIRECTORY))  # fail here, as a program would
        self._reap()
        self._spare = runner = self._spare or Spare()
        os.write(self._backstop, b"%d\n" % runner.pid)
        runner.launch(launch, descriptors)
        self._spare = None
        return runner.pid

    def _reap(self) -> None:
        statuses, any_left = children.reap()
        if self._spare and self._spare.pid in statuses:
            self._spare.close()
            self._spare, self._spare_at = None, time.monotonic() + Deadlines.IDLE_SECONDS
        if not (child := self._child):
            return
        if child.pid in statuses:
            child.ending = child.ending._replace(status=statuses[child.pid])
        if child.ending.status is None:
            return
        if not any_left and not children.group_exists(child.pid):
            self._finish(child)
        elif child.kill_at == NEVER:
            child.ending = child.ending._replace(had_leftovers=True)
            self._end(child, None)

    def _watch_clock(self) -> None:
        child, deadlines, clock = self._child, self._deadlines, time.monotonic()
        if not child:
            if not self._spare and clock >= self._spare_at:
                self._fork_spare()
            return
        # `is_idle` is read first, since a run that begins sets its deadlines before that.
        if not deadlines.is_idle and clock >= deadlines.lease.at:
            self._end(child, Cause.LEASE)
            child.kill_at = clock
        elif not deadlines.is_idle and clock >= deadlines.timeout.at:
            self._end(child, Cause.TIMEOUT)
        elif clock >= deadlines.idle.at:
            self._discard_child(gently=True)
            self._fork_spare()
            return
        if clock >= child.kill_at:
            beyond_reach = not children.signal_descendants(child.pid, signal.SIGKILL)
            if beyond_reach and child.ending.status is not None:
                self._finish(child)

    def _end(self, child: _Child, cause: Cause | None) -> None:
        """A job that has ended by itself keeps its outcome, whatever then happens to its leftovers."""
        if child.kill_at == NEVER:
            if child.ending.status is None:
                child.ending = child.ending._replace(cause=cause, caused_at=time.monotonic())
            child.kill_at = time.monotonic() + self._grace
            children.signal_descendants(child.pid, signal.SIGTERM)
            children.signal_descendants(child.pid, signal.SIGCONT)

    def _discard_child(self, gently: bool) -> None:
        """`gently` lets an idle runner end as a pool process would, by telling it that no request follows."""
        if not (child := self._child):
            return
        if gently and child.descriptors[1:] and child.ending.status is None and child.kill_at == NEVER:
            end = socket.socket(fileno=child.descriptors.pop())
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RD)
            children.wait_for_exit(child.pid, FAREWELL_SECONDS)
        while children.signal_descendants(child.pid, signal.SIGKILL) and children.reap()[1]:
            time.sleep(0.002)
        self._finish(child)

    def _finish(self, child: _Child) -> None:
        """The descriptors are kept until now, so that the pool process is woken only once."""
        self._child, self._spare_at = None, time.monotonic() + Deadlines.IDLE_SECONDS
        self._client.send(child.ending)
        _close(child.descriptors)
        os.write(self._backstop, b"\n")

    def _fork_spare(self) -> None:
        self._spare_at = time.monotonic() + Deadlines.IDLE_SECONDS
        with suppress(OSError):  # the run that needs a runner tries again, and tells of the error
            self._spare = Spare()

    def _discard_spare(self) -> None:
        if self._spare:
            self._spare.discard()
            self._spare = None


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
