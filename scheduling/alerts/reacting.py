"""The incidents that open or close at once. The engine calls these, so they commit with their cause."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from scheduling import batches
from scheduling.alerts import incidents, messages
from scheduling.alerts.incidents import key_of
from scheduling.alerts.recipients import Directory
from scheduling.models import Incident, Job, JobState, Order, Run, RunState, Trigger
from scheduling.models.states import CUT_SHORT, FAILURES

Kind = Incident.Kind

LOST_AGAIN = timedelta(days=1)
#: An incident's message has room for this much of the cause, and for what it holds up.
LONGEST_CAUSE = 2200


def job_stopped(job: Job, run: Run | None, now: datetime) -> None:
    report_job(
        Kind.STOPPED, job, "is stopped until a person resumes it", f"It was stopped: {job.reason}", run, now
    )


def run_ended(job: Job, run: Run, now: datetime) -> None:
    """React to the end of a run's last attempt."""
    if job.state == JobState.STOPPED:
        return
    if run.state == RunState.SUCCEEDED:
        if not run.is_resident:
            close_job(job, "has recovered", f"Run {run.pk} succeeded.", run, now)
    elif run.state in CUT_SHORT and not (run.cancelled_by or _is_replaced(job, run)):
        news = f"lost run {run.pk}" if run.state == RunState.LOST else f"was interrupted in run {run.pk}"
        cause = f"Run {run.pk} was {run.state}, and is not tried again. {run.message}"
        report_job(run.state, job, news, cause, run, now)
    elif run.state in FAILURES and _is_worth_telling(job, run):
        ending = "timed out" if run.state == RunState.TIMED_OUT else "failed"
        news = ending if job.failures <= 1 else f"failed {job.failures:,} times in a row"
        report_job(Kind.FAILING, job, news, f"It {news}. Run {run.pk}: {run.message or ending}", run, now)


def _is_replaced(job: Job, run: Run) -> bool:
    """Whether `min_tasks` makes up for a run that was cut short. After two losses in a row it does not."""
    if run.trigger != Trigger.MIN_TASKS:
        return False
    earlier = Run.objects.filter(job=job, pk__lt=run.pk, trigger=Trigger.MIN_TASKS).order_by("-pk").first()
    if not (earlier and earlier.finished_at and run.finished_at):
        return True
    return not (
        earlier.state == run.state == RunState.LOST and run.finished_at - earlier.finished_at < LOST_AGAIN
    )


def _is_worth_telling(job: Job, run: Run) -> bool:
    """Whether a failure reaches `alert_after`. One that a temporary job has retired with is its last."""
    return bool(job.retired_at) or (run.counts_as_error and job.failures >= job.definition.alert_after)


def job_caught_up(job: Job, run: Run, now: datetime) -> None:
    """A run that `min_tasks` asks for has started. That ends being behind, but not failing."""
    if job.alerted and Incident.objects.open().filter(key=key_of(job), kind=Kind.BEHIND).exists():
        close_job(job, "has recovered", f"Run {run.pk} has started.", None, now)


def job_retired(job: Job, by: str, now: datetime) -> None:
    for kind in ("", Kind.LATE, Kind.SLOW):
        close_job(job, "was retired", f"It was retired by {by}, which ends its incident.", None, now, kind)


def order_in_trouble(kind: str, order: Order, run: Run, cause: str, now: datetime) -> None:
    found = Incident(kind=kind, key=key_of(order), order=order, run_id=run.pk, message=cause)
    if incident := incidents.report(found, now):
        news = "has failed" if kind == Kind.ORDER_FAILED else "is suspended until a person resumes it"
        _tell(incident, run.job, partial(messages.about_order, order, news, cause, run), now)


def order_closed(order: Order, news: str, now: datetime) -> None:
    if incident := incidents.find_open(key_of(order)):
        incidents.close(incident, messages.about_order(order, news, "Its incident is over.", None), now)


def order_removed(order: Order, by: str, now: datetime) -> None:
    order_closed(order, f"was removed by {by}", now)


def close_acknowledged(incident: Incident, now: datetime) -> None:
    """Close an incident that no recovery could."""
    incidents.close(incident, messages.recovery_of(incident), now)


def clock_was_ahead(wrong: datetime | None, now: datetime) -> None:
    """Records were found in the future, from about the `wrong` time. Only a person closes this."""
    shown = f", when it showed {wrong.isoformat(' ', 'seconds')}" if wrong else ""
    message = (
        f"The clock was ahead for a while{shown}. The runs of that time are marked as misdated. "
        "Jobs go on from now, so due times that ran early will run again, and those that passed meanwhile "
        "are recorded as not run. Check one-off jobs, pauses with an end and jobs that were saved then, "
        "and acknowledge this."
    )
    _tell_operators(Incident(kind=Kind.MISDATED, key=f"{Kind.MISDATED}:clock", message=message), now)


def database_restored(forgotten: str, now: datetime) -> None:
    message = (
        f"{forgotten} It was probably restored from a backup. Runs of that time would start again, so "
        "maintenance has begun. `maintenance end` catches up, and `maintenance end --skip` runs none."
    )
    _tell_operators(Incident(kind=Kind.RESTORED, key=f"{Kind.RESTORED}:database", message=message), now)


def restore_answered(now: datetime) -> None:
    if incident := incidents.find_open(f"{Kind.RESTORED}:database"):
        close_acknowledged(incident, now)


def _tell_operators(found: Incident, now: datetime) -> None:
    if not incidents.find_open(found.key) and (incident := incidents.report(found, now)):
        incidents.tell(incident, Directory().operators(), messages.about_installation(incident), now)


def report_job(
    kind: str, job: Job, news: str, cause: str, run: Run | None, now: datetime, due: datetime | None = None
) -> None:
    """Open or update the locked job's incident, and tell its recipients if that is news."""
    cause = cause[:LONGEST_CAUSE]
    if held_up := batches.held_up_by(job):
        cause = f"{cause.rstrip('.')}. {held_up}"
    found = Incident(kind=kind, key=key_of(job, kind), job=job, message=cause, due_at=due)
    found.run_id = run.pk if run else None
    if incident := incidents.report(found, now):
        _tell(incident, job, partial(messages.about_job, job, news, cause, run), now)


def close_job(job: Job, news: str, cause: str, run: Run | None, now: datetime, kind: str = "") -> None:
    if job.alerted and (incident := incidents.find_open(key_of(job, kind))):
        incident.job = job
        incidents.close(incident, messages.about_job(job, news, cause, run), now)


def _tell(incident: Incident, job: Job, write: Callable[[bool], messages.Message], now: datetime) -> None:
    """Tell the job's recipients. `write` makes the message with the run's output, or without it."""
    directory = Directory()
    recipients = directory.of_job(job)
    trusted = directory.readers_of_output(job, recipients)
    incidents.tell(incident, trusted, write(True), now)
    incidents.tell(incident, [name for name in recipients if name not in trusted], write(False), now)
