"""Clears the work that a job owes: by a success, or because a person excuses it.

`Transaction.owe` starts the clock, and `monitoring.behind` judges how long it has run.
"""

from scheduling import alerts
from scheduling.access.audit import Actor
from scheduling.db import sql
from scheduling.engine.transitions import Transaction
from scheduling.models import Job, Reason, Role, Run, RunState, Trigger
from scheduling.models.states import EXCUSES, FAILURES

# A new run is owed once it has been considered, as it may be one whose time has not come.
_NOT_OWED = ", ".join(f"'{reason}'" for reason in (*EXCUSES, Reason.NEW))
_OTHER_WORK = f"""SELECT id FROM scheduling_run WHERE finished_at IS NULL AND job_id = %s AND id <> %s
    AND role <> '{Role.RESIDENT}' AND reason NOT IN ({_NOT_OWED})
    AND NOT (state = '{RunState.RUNNING}' AND "trigger" = '{Trigger.MIN_TASKS}') LIMIT 1"""


def after_start(tx: Transaction, job: Job, run: Run) -> None:
    """What `min_tasks` asks for is a run that is going, which may never end."""
    if run.trigger == Trigger.MIN_TASKS and not run.is_resident:
        _restart(tx, job, run)
        alerts.job_caught_up(job, run, tx.now)


def after_run(tx: Transaction, job: Job, run: Run, order_in_trouble: bool = False) -> None:
    """Clear the debt after a run's last attempt, unless nothing else would tell that its work is undone."""
    if run.is_resident:
        return
    # `alert_after` counts failures, unless there will be no further run to count.
    may_run_again = job.next_due_at or not job.definition.schedule
    is_counted = run.state in FAILURES and may_run_again and not run.definition.ignores(run.signal)
    is_called_off = run.state == RunState.CANCELLED or run.reason == Reason.REDEFINED
    if run.state == RunState.SUCCEEDED or is_called_off or is_counted or order_in_trouble:
        _restart(tx, job, run)


def excuse(tx: Transaction, job: Job, actor: Actor) -> None:
    """A person has seen to the job: it owes only its live runs, and its incident needs nobody for now."""
    if job.owed_since:
        _restart(tx, job, None)
    if job.alerted:
        alerts.attended(alerts.key_of(job), actor.name, tx.now)


def excuse_all(tx: Transaction, job: Job, actor: Actor) -> None:
    """The same for a pause, which excuses the live runs too."""
    tx.set(job, owed_since=None)
    excuse(tx, job, actor)


def _restart(tx: Transaction, job: Job, done: Run | None) -> None:
    """From now on the job owes only its other live runs."""
    has_work = not job.is_inactive and sql.execute(_OTHER_WORK, job.pk, done.pk if done else 0)
    tx.set(job, owed_since=tx.now if has_work else None)
