"""Runs one claimed run under the guard, and says how it ended."""

import os
import signal
import time
from dataclasses import dataclass, replace

from scheduling.definitions import KINDS, JobDefinition
from scheduling.definitions.values import format_duration
from scheduling.models import Reason, RunState, outcomes
from scheduling.models.outcomes import Outcome
from workers import kinds, shutdown
from workers.kinds.request import Request
from workers.pool.leases import Lease
from workers.protocol.capture import Capture
from workers.protocol.messages import Cause, Launch, Next, Result, Start, pack
from workers.supervision.guard_client import GuardClient

STARTED_AFTER_SECONDS = 1
SHUTDOWN_NOTICE_SECONDS = 0.3
SHUTDOWN_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    output: Capture
    #: On the monotonic clock.
    at: float
    #: False while a resident's process is still there.
    final: bool = True


class Execution:
    """Runs `request`: the lease's own run or, within a resident, an order's step."""

    def __init__(self, guard: GuardClient, lease: Lease, request: Request) -> None:
        self._guard, self._lease, self._request = guard, lease, request
        self._definition = request.definition
        self._cancelled_by = ""

    def start(self) -> Ending:
        """Start the job, and return when it has ended or, as a resident, is ready."""
        request, launch = self._request, self._launch()
        if not KINDS[self._definition.kind].is_program:
            return self._start(launch, request)
        endings: list[Ending] = []

        def start_program(launch: Launch) -> Outcome:
            endings.append(self._start(launch, None))
            return endings[0].outcome

        outcome = kinds.module_of(self._definition).program(request, launch, start_program)
        if not endings:
            return Ending(outcome, Capture(), time.monotonic())
        return replace(endings[0], outcome=outcome)

    def ask(self, request: object, output: Capture) -> Ending:
        """Give a resident its next request."""
        return self._ending(self._guard.ask(Next(pack(request), output), self._watch))

    def poll(self) -> Ending | None:
        """How an idle resident's process has ended, if it has."""
        result = self._guard.poll(lambda _: self._watch(None))
        return self._ending(result) if result else None

    def interruption(self) -> Outcome | None:
        """What an idle resident has to end for, if anything."""
        cause = Cause.LEASE if self._lease.has_run_out else self._watch(None)
        return self._ended_by(cause) if cause else None

    def _launch(self) -> Launch:
        """What a child of any kind starts with."""
        definition = self._definition
        env = dict(definition.env)
        if definition.java_options:
            common = env.get("JAVA_TOOL_OPTIONS", os.environ.get("JAVA_TOOL_OPTIONS", ""))
            env["JAVA_TOOL_OPTIONS"] = f"{common} {definition.java_options}".strip()
        cwd = definition.cwd and os.path.expanduser(definition.cwd)  # noqa: PTH111
        return Launch(env, cwd, definition.nice, self._request.owner_id)

    def _start(self, launch: Launch, request: Request | None) -> Ending:
        began = time.monotonic()
        result = self._guard.start(Start(launch, pack(request), self._definition.time_limit), self._watch)
        ending = self._ending(result)
        if time.monotonic() - began < STARTED_AFTER_SECONDS:
            return replace(ending, outcome=replace(ending.outcome, did_work=False))
        return ending

    def _watch(self, output: Capture | None) -> Cause | None:
        lease, run_id = self._lease, self._request.run_id
        if output:
            lease.output = run_id, output
        if (cancelled := lease.cancelled) and cancelled[0] in (run_id, lease.request.run_id):
            self._cancelled_by = cancelled[1]
            return Cause.CANCEL
        left = shutdown.seconds_left()
        return Cause.SHUTDOWN if left is not None and left <= 0 else None

    def _ending(self, result: Result) -> Ending:
        at, outcome = time.monotonic(), self._outcome(result)
        run = self._request
        was_cut_off = result.outcome is None and not run.is_resident
        if was_cut_off and (remark := kinds.abort(self._definition, run.run_id, run.holder)):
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
                return outcomes.cancellation(self._cancelled_by)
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
    by_shell = KINDS[definition.kind].is_program and 128 < status < 128 + 32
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
    """Whether the worker is ending. When its whole group is signalled, the job may die before it knows."""
    if not shutdown.has_begun() and signal_name in SHUTDOWN_SIGNALS:
        time.sleep(SHUTDOWN_NOTICE_SECONDS)
    return shutdown.has_begun()
