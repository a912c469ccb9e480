"""What follows from a run's end: a further attempt, a stop, the order's next step, the job's end."""

from datetime import datetime, timedelta

from django.db.models import Q

from scheduling.access.audit import SCHEDULER, Actor
from scheduling.engine import order_steps, readiness, signals
from scheduling.engine.transitions import Transitions
from scheduling.models import Job, JobState, Reason, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome
from scheduling.models.run import CUT_SHORT, FAILURES

MOST_ATTEMPTS_AFTER_LOSS = 10


def conclude(
    changes: Transitions, job: Job, run: Run, outcome: Outcome, finished_at: datetime | None = None
) -> None:
    """End a live run of a locked job."""
    started = run.state == RunState.RUNNING
    changes.end(run, job, outcome, finished_at)
    order = order_steps.lock_order(run.order_id) if run.order_id else None

    is_error = counts_as_error(run)
    may_retry = not order or order_steps.sets_back(order) or run.state in CUT_SHORT or bool(outcome.retry)
    delay = _retry_delay(run, outcome) if started and may_retry and not job.retired_at else None
    if delay is not None and not (order and order.suspending):
        _retry(changes, job, run, outcome, delay)
    if started:
        _note_outcome(changes, job, run, is_error and delay is None)
    stops = is_error and delay is None and job.definition.stop_on_error and not job.retired_at
    if stops and job.state != JobState.STOPPED:
        reason = f"run {run.pk} {RunState(run.state).label.lower()}. {run.message}"
        changes.change_job(job, JobState.STOPPED, reason, SCHEDULER, run)

    if order:
        order_steps.after_step(changes, order, run, outcome, retried=delay is not None, job_stopped=stops)
    if delay is None:
        readiness.after_run(changes, job, run, outcome)
        if job.definition.temporary and started and not stops and _has_done_its_work(job, run):
            retire(changes, job, f"it is temporary, and run {run.pk} has ended.", SCHEDULER)
        finish_if_done(changes, job, has_run=started)
    if started:
        signals.run_settled.send(Run, job=job, run=run, outcome=outcome, retried=delay is not None)


def finish_if_done(changes: Transitions, job: Job, has_run: bool = False) -> None:
    definition = job.definition
    if job.next_due_at or definition.min_tasks or definition.order or readiness.will_repeat(job, changes.now):
        return
    once = definition.mode == "single"
    if job.state != JobState.ACTIVE or not (definition.schedule or definition.repeat or (once and has_run)):
        return
    changes.flush()
    if not Run.objects.filter(job=job, finished_at=None).exists():
        reason = "its single due time has passed." if once else "its schedule has no further due time."
        changes.change_job(job, JobState.FINISHED, reason, SCHEDULER)


def retire(changes: Transitions, job: Job, reason: str, actor: Actor) -> None:
    """The job leaves the lists and never runs again; its history stays."""
    changes.set(job, retired_at=changes.now, next_due_at=None, wake_at=None, listed=False)
    changes.change_job(job, JobState.FINISHED, f"retired: {reason}", actor)
    changes.wake([job.pk])


def counts_as_error(run: Run) -> bool:
    return run.state in FAILURES and run.reason != Reason.DECLINED and not run.definition.ignores(run.signal)


def _has_done_its_work(job: Job, run: Run) -> bool:
    return not job.definition.repeat and not run.is_resident_task


def _retry_delay(run: Run, outcome: Outcome) -> float | None:
    definition = run.definition
    if outcome.retry:
        return outcome.retry.delay
    if run.state in CUT_SHORT:
        again = definition.retry_lost and not run.is_resident_task and not run.cancelled_by
        return 0 if again and _earlier(run, CUT_SHORT) + 1 < MOST_ATTEMPTS_AFTER_LOSS else None
    if run.state in FAILURES and definition.retries:
        used = _earlier(run, FAILURES)
        return definition.retries[used] if used < len(definition.retries) else None
    return None


def _earlier(run: Run, states: tuple[str, ...]) -> int:
    if not (first := run.first_attempt_id):
        return 0
    attempts = Run.objects.filter(Q(pk=first) | Q(first_attempt_id=first), job=run.job_id, pk__gte=first)
    return attempts.filter(state__in=states, pk__lt=run.pk).count()


def _retry(changes: Transitions, job: Job, run: Run, outcome: Outcome, delay: float) -> None:
    """The further attempt keeps the job's place, so that later due times stay behind it. Orders pass."""
    changes.create(
        job,
        Trigger.RETRY,
        run.due_at,
        attempt=run.attempt + 1,
        first_attempt_id=run.first_attempt_id or run.pk,
        not_before=(run.finished_at or changes.now) + timedelta(seconds=delay),
        placed_at=None if run.step else changes.now,
        params=outcome.retry.params if outcome.retry else run.params,
        args=outcome.retry.args if outcome.retry else run.args,
        **{name: getattr(run, name) for name in ("forced", "order_id", "step", "priority")},
    )


def _note_outcome(changes: Transitions, job: Job, run: Run, failed_for_good: bool) -> None:
    if run.state == RunState.SUCCEEDED and run.is_resident_task:
        return
    changes.set(job, last_outcome=run.state, failures=job.failures + failed_for_good)
    if run.state == RunState.SUCCEEDED:
        changes.set(job, last_success_at=run.finished_at, failures=0)
