"""Ends a run, with all that follows: a further attempt, a stop, the order's next step, the job's end."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q

from scheduling import actions, alerts
from scheduling.access.audit import SCHEDULER, Actor
from scheduling.actions import cron_outcomes
from scheduling.alerts import database_jobs
from scheduling.engine.core import locking, quarantine, repeat, unkilled_sessions
from scheduling.engine.core.transitions import Transaction
from scheduling.engine.orders import order_params, steps
from scheduling.engine.residents import min_tasks
from scheduling.engine.work import gaps, recovery
from scheduling.models import Gap, Job, JobState, Order, Role, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome
from scheduling.models.states import CUT_SHORT, DONE, FAILURES

MOST_ATTEMPTS_AFTER_LOSS = 10
KEPT_BY_RETRIES = (
    *("role", "origin", "piece", "key", "forced", "despite_maintenance"),
    *("order_id", "step", "priority", "received", "open_since"),
)


class Sequel(NamedTuple):
    """What a run's end calls for."""

    #: Seconds until a further attempt, if there is to be one.
    retry_delay: float | None = None
    #: It was an error, and its last attempt.
    failed_for_good: bool = False
    stops_job: bool = False
    retires_job: bool = False

    @property
    def retries(self) -> bool:
        return self.retry_delay is not None


def end(tx: Transaction, job: Job, run: Run, outcome: Outcome, finished_at: datetime | None = None) -> None:
    """End a live run of a locked job, unless its statement may still be running."""
    tx.turn_to(job)
    if outcome.lingering or unkilled_sessions.holds(run):
        unkilled_sessions.keep(tx, job, run, outcome)
        return
    outcome = order_params.refuse_returned(run, outcome)
    was_retired = bool(job.retired_at)
    tx.end(run, job, outcome, finished_at)
    if outcome.params and run.state in DONE and not run.is_step:
        tx.set(run, returned=outcome.params)
    order = locking.lock_order(run.order_id) if run.order_id else None
    sequel = _decide(job, run, outcome, order)
    if sequel.retry_delay is not None and not (order and order.suspending):
        _retry(tx, job, run, outcome, sequel.retry_delay)
    if run.started_at:
        _note_outcome(tx, job, run, sequel)
    if sequel.stops_job and job.state != JobState.STOPPED:
        reason = f"run {run.pk} {RunState(run.state).label.lower()}. {run.message}"
        tx.set_state(job, JobState.STOPPED, reason, SCHEDULER, run)
    order_is_in_trouble = order and steps.after_step(
        tx, order, run, outcome, retried=sequel.retries, job_stopped=sequel.stops_job
    )
    if run.started_at:
        actions.store(run, outcome)
        cron_outcomes.store(run)
        database_jobs.actions_in_doubt(job, run, outcome, tx.now)
        alerts.run_lasted(job, run, tx.now)
    if not (sequel.retries or was_retired):
        _account_for(tx, job, run, sequel, is_reported=bool(order_is_in_trouble))
        repeat.after_run(tx, job, run)
        min_tasks.after_run(tx, job, run, outcome)
        if sequel.retires_job:
            retire(tx, job, f"it is temporary, and run {run.pk} has ended.", SCHEDULER)
        finish_if_done(tx, job, has_run=bool(run.started_at))
    if job.state == JobState.ACTIVE and (problem := job.definition.problem):
        quarantine.stop(tx, job, problem)


def end_lingering(tx: Transaction, job: Job, holder: str, instead: Outcome | None = None) -> None:
    """End the holder's lingering runs, if it has any: with the outcomes that they had, or with this one."""
    tx.flush()
    for run, outcome in unkilled_sessions.release(tx, job, holder, instead):
        end(tx, job, run, outcome)


def finish_if_done(tx: Transaction, job: Job, has_run: bool = False) -> None:
    """Make an active job `finished` if it has no gap, and nothing will start it again by itself."""
    definition = job.definition
    goes_on = job.next_due_at or definition.min_tasks or definition.order or repeat.will_repeat(job, tx.now)
    had_an_end = definition.schedule or definition.repeat or (definition.runs_once and has_run)
    if goes_on or not had_an_end or job.state != JobState.ACTIVE:
        return
    tx.flush()
    if Run.objects.live().filter(job=job).exists():
        return
    if Gap.objects.open_of(job).exists():
        gaps.stop_tolerating(job)
    else:
        once = definition.runs_once
        reason = "its single due time has passed." if once else "its schedule has no further due time."
        tx.set_state(job, JobState.FINISHED, reason, SCHEDULER)


def retire(tx: Transaction, job: Job, reason: str, actor: Actor) -> None:
    """Take the job off the lists, never to run again. Its history stays. A person excuses its gaps so."""
    tx.set(job, retired_at=tx.now, deadline_at=None, listed=False, stored_skips=None)
    if job.definition.after or job.definition.problem:
        job.dependencies.update(waits=False)
    tx.set_cursor(job, None)
    tx.set_timer(job, None)
    tx.set_state(job, JobState.FINISHED, f"retired: {reason}", actor)
    tx.wake([job.pk], also_one_offs=True)
    if actor != SCHEDULER:
        gaps.excuse(Gap.objects.open_of(job), f"The job was retired by {actor.name}.")
        alerts.job_retired(job, actor.name, tx.now)


def _decide(job: Job, run: Run, outcome: Outcome, order: Order | None) -> Sequel:
    """What the end of this run calls for. It changes nothing."""
    if not run.started_at:
        return Sequel()
    if job.retired_at:
        return Sequel(failed_for_good=run.counts_as_error)
    may_retry = not order or steps.sets_back(order) or run.state in CUT_SHORT or outcome.retry
    if may_retry and (delay := _retry_delay(run, outcome)) is not None:
        return Sequel(retry_delay=delay)
    stops_on_error = job.definition.stop_on_error
    if stops_on_error is None:
        stops_on_error = not (steps.handles_failure(order) if order else _has_own_values(run))
    stops = run.counts_as_error and stops_on_error
    has_done_its_work = not (stops or job.definition.repeat or run.is_resident or run.state in CUT_SHORT)
    return Sequel(None, run.counts_as_error, stops, job.definition.temporary and has_done_its_work)


def _has_own_values(run: Run) -> bool:
    return run.is_request and run.definition.is_overridden_by(run.args, run.params)


def _account_for(tx: Transaction, job: Job, run: Run, sequel: Sequel, is_reported: bool) -> None:
    """Note what a last attempt has made of its piece of work, and open or close the job's incident."""
    may_flap = run.is_step or gaps.may_be_made_up(job, run)
    told = job.state == JobState.STOPPED and bool(run.started_at)
    if run.started_at and not (told or is_reported):
        told = alerts.run_ended(job, run, tx.now, may_flap, is_last=sequel.retires_job)
    recovery.after_run(tx, job, run, gaps.after_run(tx, job, run, told), told)
    if run.state == RunState.SUCCEEDED and not run.is_resident and not gaps.has_open_failure(job, run):
        tx.set(job, failures=0)


def _retry_delay(run: Run, outcome: Outcome) -> float | None:
    """Seconds until the next attempt, or None if there is none left."""
    definition = run.definition
    if outcome.retry:
        return outcome.retry.delay
    if run.state in CUT_SHORT:
        again = definition.retry_lost and not run.is_resident and not run.cancelled_by
        return 0 if again and _earlier_attempts(run, CUT_SHORT) + 1 < MOST_ATTEMPTS_AFTER_LOSS else None
    if run.state in FAILURES and definition.retries:
        used = _earlier_attempts(run, FAILURES)
        return definition.retries[used] if used < len(definition.retries) else None
    return None


def _earlier_attempts(run: Run, states: tuple[str, ...]) -> int:
    """How many attempts before this one ended in one of these states."""
    if not (first := run.first_attempt_id):
        return 0
    attempts = Run.objects.filter(Q(pk=first) | Q(first_attempt_id=first), job=run.job_id, pk__gte=first)
    return attempts.filter(state__in=states, pk__lt=run.pk).count()


def _retry(tx: Transaction, job: Job, run: Run, outcome: Outcome, delay: float) -> None:
    """Add the next attempt. It keeps the job's place, so later due times stay behind it.

    Orders and one-offs may pass each other.
    """
    tx.create(
        job,
        Trigger.RETRY,
        run.due_at,
        attempt=run.attempt + 1,
        first_attempt_id=run.first_attempt_id or run.pk,
        not_before=(run.finished_at or tx.now) + timedelta(seconds=delay),
        placed_at=None if run.role in (Role.STEP, Role.ONE_OFF) else tx.now,
        params=outcome.retry.params if outcome.retry else run.params,
        args=outcome.retry.args if outcome.retry else run.args,
        **{name: getattr(run, name) for name in KEPT_BY_RETRIES},
    )


def _note_outcome(tx: Transaction, job: Job, run: Run, sequel: Sequel) -> None:
    if run.state == RunState.SUCCEEDED and run.is_resident:
        return
    tx.set(job, last_outcome=run.state)
    if sequel.failed_for_good:
        tx.set(job, failures=job.failures + 1)
    if run.state == RunState.SUCCEEDED:
        tx.set(job, last_success_at=run.finished_at)
