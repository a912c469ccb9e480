"""Clears the work that a job owes: by a success, or because a person excuses it.

`Transaction.owe` starts the clock, and `monitoring.behind` judges how long it has run.
"""

from collections.abc import Collection

from scheduling import alerts
from scheduling.access.audit import Actor
from scheduling.db import sql
from scheduling.engine.core.transitions import Transaction
from scheduling.models import Incident, Job, Line, Reason, Run, RunState, Trigger
from scheduling.models.states import FAILURES

# Each part has an index, so the runs whose time has not come are not read. They are owed when it comes.
# Naming the states, and `+ 0`, keep SQLite off the job's history.
_OTHER_WORK = """SELECT 1 WHERE EXISTS (
        SELECT 1 FROM scheduling_run
        WHERE placed_at IS NOT NULL AND job_id = %s AND state IN ('pending', 'queued', 'running')
        AND id <> %s AND role <> 'resident' AND (state <> 'running' OR NOT %s AND "trigger" <> 'task')
    ) OR EXISTS (
        SELECT 1 FROM scheduling_run WHERE state = 'pending' AND line IN (%s, %s) AND id <> %s
    ) OR %s AND EXISTS (
        SELECT 1 FROM scheduling_run
        WHERE state = 'running' AND job_id + 0 = %s AND role = 'step' AND id <> %s
    )"""


def after_start(tx: Transaction, job: Job, run: Run) -> None:
    if _is_kept_going(job, run):
        _restart(tx, job, run)
        alerts.job_caught_up(job, run, tx.now)


def after_run(tx: Transaction, job: Job, run: Run, order_in_trouble: bool = False) -> None:
    """Clear the debt after a run's last attempt, unless nothing else would tell that its work is undone."""
    if run.is_resident:
        return
    # `alert_after` counts failures, unless there will be no further run to count.
    may_run_again = job.next_due_at or not job.definition.schedule
    is_counted = run.state in FAILURES and run.counts_as_error and may_run_again
    is_answered = run.reason == Reason.DECLINED or order_in_trouble
    is_withdrawn = run.state == RunState.CANCELLED or run.reason == Reason.REDEFINED
    if run.state == RunState.SUCCEEDED or is_counted or is_answered:
        _restart(tx, job, run)
    elif is_withdrawn:
        withdraw(tx, job, run)


def withdraw(tx: Transaction, job: Job, run: Run) -> None:
    """The job no longer owes this run, or not yet."""
    if not _has_other_work(job, run):
        tx.set(job, owed_since=None)


def excuse(tx: Transaction, job: Job, actor: Actor) -> None:
    """A person has seen to the job: it owes only its live runs, and its incident needs nobody for now."""
    if job.owed_since:
        _restart(tx, job, None)
    if job.alerted:
        alerts.attended(alerts.key_of(job), actor.name, tx.now)


def excuse_for_class(tx: Transaction, job: Job, actor: Actor) -> None:
    """The job's class is paused. That excuses its work, but does not see to its failures."""
    tx.set(job, owed_since=None)
    if job.alerted:
        alerts.attended(alerts.key_of(job), actor.name, tx.now, only=Incident.Kind.BEHIND)


def after_pause(tx: Transaction, jobs: Collection[Job]) -> None:
    """These jobs are active again, so they owe what is still running. Waiting runs are owed as they wake."""
    by_id = {job.pk: job for job in jobs}
    for run in Run.objects.running().filter(job__in=sql.among(by_id.keys())):
        if not _is_kept_going(by_id[run.job_id], run):
            tx.owe(by_id[run.job_id], run)


def _is_kept_going(job: Job, run: Run) -> bool:
    """Whether `min_tasks` asks for the run. What it asks for is a run that is going, which may never end."""
    return not (run.is_resident or run.is_step) and (
        run.trigger == Trigger.MIN_TASKS or _only_keeps_going(job)
    )


def _only_keeps_going(job: Job) -> bool:
    definition = job.definition
    return bool(definition.min_tasks) and not (definition.order or definition.schedule or definition.repeat)


def _restart(tx: Transaction, job: Job, done: Run | None) -> None:
    """From now on the job owes only its other live runs."""
    tx.set(job, owed_since=tx.now if _has_other_work(job, done) else None)


def _has_other_work(job: Job, done: Run | None) -> bool:
    if job.is_inactive or (done and done.is_alone):
        return False
    run_id, lines = done.pk if done else 0, (str(Line.of_job(job.pk)), str(Line.of_residents(job.pk)))
    values = (job.pk, run_id, _only_keeps_going(job), *lines, run_id, job.resident, job.pk, run_id)
    return bool(sql.execute(_OTHER_WORK, *values))
