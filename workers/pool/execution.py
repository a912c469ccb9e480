"""Runs one claimed run under the guard, and says how it ended."""

import os
import signal
import time
from dataclasses import dataclass, replace
from datetime import datetime

from django.utils import timezone

from scheduling.definitions import JobDefinition
from scheduling.definitions.values import format_duration
from scheduling.engine.claims import Claim
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome
from scheduling.operations import controls
from workers import kinds, shutdown
from workers.kinds import shell
from workers.kinds.request import Request
from workers.pool.heartbeats import Lease
from workers.protocol.capture import Capture
from workers.protocol.messages import Cause, Launch, Next, Result, Start
from workers.supervision.guard_client import Supervisor

STARTED_AFTER_SECONDS = 1
SHUTDOWN_NOTICE_SECONDS = 0.3
SHUTDOWN_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    output: Capture
    at: datetime
    #: False while a resident task's process is still there.
    final: bool = True


class Execution:
    """`claim` is the lease's own run or, within a resident task, an order's step."""

    def __init__(self, supervisor: Supervisor, lease: Lease, claim: Claim) -> None:
        self._supervisor, self._lease, self._claim = supervisor, lease, claim
        self._definition = claim.job.definition
        self._cancelled_by = ""

    def start(self) -> Ending:
        request = Request.of(self._claim)
        if not (self._definition.shell and request.step):
            return self._start(request, {})
        with shell.return_file() as path:
            ending = self._start(request, {"HOROLOG_RETURN_FILE": str(path)})
            try:
                outcome = replace(ending.outcome, params=shell.returned(path))
            except (OSError, ValueError) as error:
                succeeded = ending.outcome.state == RunState.SUCCEEDED
                outcome = Outcome(RunState.FAILED, Reason.RESULT, str(error)) if succeeded else ending.outcome
        return replace(ending, outcome=outcome)

    def ask(self, request: object, output: Capture) -> Ending:
        """Give a resident task its next request."""
        return self._ending(self._supervisor.ask(Next(request, output), self._watch))

    def poll(self) -> Ending | None:
        """How an idle task's process has ended, if it has."""
        result = self._supervisor.poll(lambda _: self._watch(None))
        return self._ending(result) if result else None

    def interruption(self) -> Outcome | None:
        """What an idle task has to end for, if anything."""
        cause = Cause.LEASE if self._lease.has_run_out else self._watch(None)
        return self._ended_by(cause) if cause else None

    def _start(self, request: Request, variables: dict[str, str]) -> Ending:
        definition = self._definition
        env = dict(definition.env)
        if definition.java_options:
            common = env.get("JAVA_TOOL_OPTIONS", os.environ.get("JAVA_TOOL_OPTIONS", ""))
            env["JAVA_TOOL_OPTIONS"] = f"{common} {definition.java_options}".strip()
        cwd = definition.cwd and os.path.expanduser(definition.cwd)  # noqa: PTH111
        launch = Launch(env, cwd, definition.nice, self._claim.job.owner_id)
        if definition.shell:
            env = shell.inherited() | env | request.param_variables | request.variables | variables
            argv = [definition.interpreter, "-c", definition.shell]
            launch = replace(launch, env=env, argv=argv, stdin=definition.stdin)
        start = Start(launch, None if definition.shell else request, definition.time_limit)
        began = time.monotonic()
        ending = self._ending(self._supervisor.start(start, self._watch))
        lived = time.monotonic() - began >= STARTED_AFTER_SECONDS
        return replace(ending, outcome=replace(ending.outcome, lived=lived and ending.outcome.lived))

    def _watch(self, output: Capture | None) -> Cause | None:
        lease, run_id = self._lease, self._claim.run.pk
        if output:
            lease.unsaved = run_id, output
        if (cancelled := lease.cancelled) and cancelled[0] in (run_id, lease.claim.run.pk):
            self._cancelled_by = cancelled[1]
            return Cause.CANCEL
        left = shutdown.seconds_left()
        return Cause.SHUTDOWN if left is not None and left <= 0 else None

    def _ending(self, result: Result) -> Ending:
        at, outcome = timezone.now(), self._outcome(result)
        if result.outcome is None and (remark := kinds.abort(self._claim.run)):
            outcome = replace(outcome, message=f"{outcome.message} {remark}")
        return Ending(outcome, result.capture, at, result.final)

    def _outcome(self, result: Result) -> Outcome:
        by_status = _of_status(result, self._definition)
        if result.cause:
            return replace(
                self._ended_by(result.cause), exit_code=by_status.exit_code, signal=by_status.signal
            )
        outcome = result.outcome or by_status
        # Many programs answer TERM with an exit status of their own.
        gave_up = outcome.state == RunState.FAILED and shutdown.reached_the_pool()
        if gave_up or (outcome.signal and _is_shutting_down(outcome.signal)):
            return replace(self._ended_by(Cause.SHUTDOWN), exit_code=outcome.exit_code, signal=outcome.signal)
        error_line = result.capture.error_line.strip()
        if outcome.state == RunState.SUCCEEDED and error_line and self._definition.fail_on_error_log:
            return replace(outcome, state=RunState.FAILED, reason=Reason.ERROR_LOG, message=error_line)
        return outcome

    def _ended_by(self, cause: Cause) -> Outcome:
        match cause:
            case Cause.TIMEOUT:
                limit = format_duration(self._definition.time_limit or 0)
                return Outcome(RunState.TIMED_OUT, Reason.TIMEOUT, f"It was ended at its timeout of {limit}.")
            case Cause.CANCEL:
                return controls.cancellation(self._cancelled_by)
            case Cause.SHUTDOWN:
                return shutdown.INTERRUPTED
            case Cause.LEASE:
                message = (
                    "Its worker was frozen, or reached neither the database nor Redis, so it was killed."
                )
                return Outcome(RunState.LOST, Reason.SILENT, message)
            case Cause.GUARD_DIED:
                return Outcome(
                    RunState.LOST, Reason.WORKER_DIED, "The process that guarded it died, so it was killed."
                )


def _of_status(result: Result, definition: JobDefinition) -> Outcome:
    status = result.status
    if status is None:
        return Outcome(RunState.LOST)
    by_shell = bool(definition.shell) and 128 < status < 128 + 32
    if status < 0 or by_shell:
        number = status - 128 if by_shell else -status
        name = signal.Signals(number).name if number in set(signal.Signals) else f"SIG{number}"
        ignored = ", which the job's ignore_signals lists" if definition.ignores(name) else ""
        message = f"It was killed by {name}{ignored}."
        return Outcome(RunState.KILLED, Reason.SIGNAL, message, status if by_shell else None, name)
    if status == 0:
        return Outcome(RunState.SUCCEEDED, exit_code=0)
    message = f"Exit status {status}. {result.capture.last_line()}".strip()
    return Outcome(RunState.FAILED, Reason.EXIT_CODE, message, exit_code=status)


def _is_shutting_down(signal_name: str) -> bool:
    """When a whole group is signalled, the job may die a moment before its worker knows."""
    if not shutdown.has_begun() and signal_name in SHUTDOWN_SIGNALS:
        time.sleep(SHUTDOWN_NOTICE_SECONDS)
    return shutdown.has_begun()
