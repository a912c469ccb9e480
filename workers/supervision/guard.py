"""The process that stands between a pool process and its jobs. It does no database or Redis I/O."""

import errno
import math
import os
import signal
import time
from dataclasses import dataclass, field

from scheduling import conf, shortages
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome
from workers.protocol.capture import Capture
from workers.protocol.expiry import Expiry
from workers.protocol.messages import (
    Asked,
    Cause,
    Channel,
    Hook,
    Launch,
    Next,
    Ping,
    Printed,
    Progress,
    Reply,
    Result,
    Start,
    Stop,
    wait,
)
from workers.supervision import children, runner
from workers.supervision.children import Child

IDLE_RUNNER_SECONDS = 60
FAREWELL_SECONDS = 2
RECHECK_SECONDS = 0.05
LARGEST_LOG_BACKLOG = 16_000_000
NEVER = math.inf


@dataclass
class _Session:
    """From a start until no process of it is left. Times are on the monotonic clock."""

    timeout: float
    deadline: float = NEVER
    kill_at: float = NEVER
    capture: Capture = field(default_factory=Capture)
    reported: int = 0
    unlogged: int = 0
    outcome: Outcome | None = None
    cause: Cause | None = None
    asked: Asked = field(default_factory=Asked)

    def restart_clock(self) -> None:
        self.deadline = time.monotonic() + self.timeout


class Guard:
    def __init__(self, client: Channel, backstop: int, expiry: Expiry) -> None:
        self._client, self._backstop, self._expiry = client, backstop, expiry
        self._grace, self._logs_output = conf.kill_grace_seconds(), conf.is_on("HOROLOG_LOG_OUTPUT")
        self._child: Child | None = None
        self._session: _Session | None = None
        self._idle_since = 0.0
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
            self._discard_child()

    def _step(self) -> None:
        child = self._child
        sources: list[Channel | int] = [self._client, self._wakeup]
        if child and child.output is not None:
            sources.append(child.output)
        if child and child.channel and child.channel.is_open:
            sources.append(child.channel)
        ready = wait(sources, self._patience())
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
        if child:
            self._attend(child, reap=self._wakeup in ready or not ready)
        if self._client.fileno() in ready:
            for message in self._client.exchange():
                self._obey(message)
        self._watch_clock()

    def _patience(self) -> float:
        session = self._session
        if not session:
            return IDLE_RUNNER_SECONDS
        if session.kill_at < NEVER:
            return RECHECK_SECONDS
        return min(session.deadline, self._expiry.at) - time.monotonic()

    def _obey(self, message: Start | Next | Ping | Stop) -> None:
        session, child = self._session, self._child
        match message:
            case Start():
                self._start(message)
            case Next() if session and child and child.channel:
                session.capture, session.reported, session.outcome = message.capture, 0, None
                session.restart_clock()
                child.channel.send_packed(message.request)
            case Ping() if session:
                grown, session.reported = session.capture.length > session.reported, session.capture.length
                self._client.send(Progress(session.capture if grown else None))
            case Stop() if session:
                self._end(session, message.cause)

    def _start(self, start: Start) -> None:
        try:
            child = shortages.waiting_out(lambda: self._child_for(start.launch))
        except (OSError, ValueError) as error:
            self._client.send(Result(outcome=_not_started(start.launch, error)))
            return
        if not child:
            self._client.send(Result(cause=Cause.LEASE))
            return
        self._session = _Session(start.timeout or NEVER)
        self._session.restart_clock()
        if child.channel:
            child.channel.send_packed(start.request)

    def _child_for(self, launch: Launch) -> Child | None:
        """None if the lease has run out."""
        if time.monotonic() >= self._expiry.at:
            return None
        if not (self._child and self._child.launch == launch):
            self._discard_child()
            self._child = children.start(launch, runner.serve)
            os.write(self._backstop, b"%d\n" % self._child.pid)
        return self._child

    def _attend(self, child: Child, reap: bool) -> None:
        """Output is read after the replies and the exit status, so that none that came before is missed."""
        session = self._session
        ended, any_left = children.reap() if reap or child.status is not None else ({}, True)
        child.status = ended.get(child.pid, child.status)
        messages = child.channel.exchange() if child.channel else []
        text = child.read()
        if not session:
            if child.status is not None:
                self._discard_child()
            return
        has_replied = any(isinstance(message, Reply) for message in messages)
        self._keep(session, text + child.masker.flush() if has_replied else text)
        for message in messages:
            self._hear(session, message)
        if child.status is None or not self._session:
            return
        if not any_left and not children.group_exists(child.pid):
            self._finish(session, child)
        elif session.kill_at == NEVER:
            session.capture.note("Processes that the job left behind were ended.")
            self._end(session, None)

    def _keep(self, session: _Session, text: str) -> None:
        """Add to the run's output. The pool process does the logging, which may block."""
        session.capture.add(text)
        if not (text and self._logs_output):
            return
        if len(self._client.outgoing) < LARGEST_LOG_BACKLOG:
            note = (
                f"\n[horolog] The log was too slow for {session.unlogged:,} characters.\n"
                if session.unlogged
                else ""
            )
            self._client.send(Printed(note + text))
            session.unlogged = 0
        else:
            session.unlogged += len(text)

    def _hear(self, session: _Session, message: Asked | Hook | Reply) -> None:
        if isinstance(message, Asked):
            session.asked.update(message)
            return
        if isinstance(message, Hook):
            session.restart_clock()
            return
        session.outcome = message.outcome
        if session.cause:
            return
        if not message.final:
            self._client.send(Result(session.capture, message.outcome, final=False))
            session.capture, session.reported, session.outcome, session.deadline = Capture(), 0, None, NEVER
        elif message.reusable:
            self._client.send(Result(session.capture, message.outcome))
            self._session, self._idle_since = None, time.monotonic()

    def _watch_clock(self) -> None:
        session, child, clock = self._session, self._child, time.monotonic()
        if not child:
            return
        if not session:
            if clock - self._idle_since >= IDLE_RUNNER_SECONDS:
                self._discard_child()
            return
        if clock >= self._expiry.at:
            self._end(session, Cause.LEASE)
            session.kill_at = clock
        elif clock >= session.deadline:
            self._end(session, Cause.TIMEOUT)
        if clock >= session.kill_at:
            beyond_reach = not children.signal_descendants(child.pid, signal.SIGKILL)
            if beyond_reach and child.status is not None:
                self._finish(session, child)

    def _end(self, session: _Session, cause: Cause | None) -> None:
        """A job that has ended by itself keeps its outcome, whatever then happens to its leftovers."""
        child = self._child
        if child and session.kill_at == NEVER:
            session.cause = cause if child.status is None and not session.outcome else None
            session.kill_at = time.monotonic() + self._grace
            children.signal_descendants(child.pid, signal.SIGTERM)
            children.signal_descendants(child.pid, signal.SIGCONT)

    def _finish(self, session: _Session, child: Child) -> None:
        self._keep(session, child.read() + child.masker.flush())
        self._forget(child)
        self._session = None
        result = Result(session.capture, session.outcome, child.status, session.cause, asked=session.asked)
        self._client.send(result)

    def _discard_child(self) -> None:
        if child := self._child:
            if child.channel and child.status is None and not self._session:
                child.channel.close()  # an idle runner then ends as a pool process would
                children.wait_for_exit(child, FAREWELL_SECONDS)
            while children.signal_descendants(child.pid, signal.SIGKILL) and children.reap()[1]:
                time.sleep(0.002)
            self._forget(child)

    def _forget(self, child: Child) -> None:
        child.close()
        self._child = None
        os.write(self._backstop, b"\n")


def _not_started(launch: Launch, error: Exception) -> Outcome:
    reason, cause = Reason.EXCEPTION, str(error)
    if isinstance(error, OSError) and launch.argv:
        if error.errno == errno.E2BIG:  # a low stack limit leaves less room than definitions allow
            reason, cause = Reason.TOO_LARGE, "its parameters and variables are too large for this worker."
        elif error.filename == launch.argv[0]:
            cause = f"this worker cannot run its interpreter {error.filename} ({error.strerror})."
    return Outcome(RunState.FAILED, reason, f"It could not start: {cause}")
