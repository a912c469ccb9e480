"""The incidents of `finish_by` and `warn_after`. Neither ends a run."""

from datetime import datetime, timedelta

from django.db.models import Max

from scheduling.alerts import incidents
from scheduling.alerts.reacting import close_job, report_job
from scheduling.db import sql
from scheduling.definitions.values import format_duration
from scheduling.models import Incident, Job, Maintenance, Revision, Role, Run, RunState
from scheduling.models.states import EXCUSES
from scheduling.monitoring import batches, why
from scheduling.timetables import INSTANT, Timetables, starts

Kind = Incident.Kind

BATCH = 200


def check_finish_by(now: datetime) -> None:
    """Look at the jobs whose `finish_by` has come, whether or not a Beat has planned them."""
    due = Job.objects.filter(deadline_at__lte=now)
    for job_id in list(due.values_list("pk", flat=True)[:BATCH]):
        with sql.atomic():
            for job in due.filter(pk=job_id).select_for_update(no_key=True, skip_locked=True):
                _check_deadline(job, now)
                Job.objects.filter(pk=job.pk).update(deadline_at=starts.deadline(job.definition, now))


def check_warn_after(now: datetime) -> None:
    """Look at the runs that are going."""
    running = list(Run.objects.running().only("job", "revision", "role", "started_at", "finished_at"))
    Revision.preload(running)
    for run in (run for run in running if _is_slow(run, now) and not _is_known(run)):
        with sql.atomic():
            for job in Job.objects.filter(pk=run.job_id).select_for_update(no_key=True, skip_locked=True):
                for still_running in Run.objects.running().filter(pk=run.pk):
                    _report_slow(job, still_running, now)


def run_lasted(job: Job, run: Run, now: datetime) -> None:
    """Close what the end of this run puts right. A slow one that nobody saw in time is still told of."""
    if _is_slow(run, now) and not _is_known(run):
        _report_slow(job, run, now)
    if job.alerted:
        others = Run.objects.placed([job.pk]).running().exclude(pk=run.pk)
        if not any(_is_slow(other, now) for other in others):
            close_job(job, "is no longer slow", f"Run {run.pk} ended as {run.state}.", run, now, Kind.SLOW)
    if job.alerted and run.state == RunState.SUCCEEDED:
        late = incidents.find_open(incidents.key_of(job, Kind.LATE))
        if late and late.due_at and (late.due_at <= run.due_at or not job.definition.schedule):
            close_job(job, "has finished", f"Run {run.pk} succeeded.", run, now, Kind.LATE)


def _is_slow(run: Run, now: datetime) -> bool:
    limit = run.definition.warn_after
    if not (limit and run.started_at) or run.is_resident:
        return False
    return (run.finished_at or now) - run.started_at > timedelta(seconds=limit)


def _is_known(run: Run) -> bool:
    """Whether its job is known to be slow, for this run or a later one."""
    return Incident.objects.open().filter(kind=Kind.SLOW, job=run.job_id, run_id__gte=run.pk).exists()


def _report_slow(job: Job, run: Run, now: datetime) -> None:
    limit = format_duration(run.definition.warn_after or 0)
    cause = f"Run {run.pk} has lasted longer than its warn_after of {limit}. It is not ended for that."
    report_job(Kind.SLOW, job, f"is taking longer than {limit}", cause, run, now)


def _check_deadline(job: Job, now: datetime) -> None:
    definition = job.definition
    deadline = starts.last_deadline(definition, now)
    if not (deadline and job.deadline_at) or Timetables().problem(definition):
        return
    due = _latest_due_time(job, deadline)
    own_deadline = due and starts.deadline(definition, due)
    if not (due and own_deadline) or own_deadline < job.deadline_at or not _is_late(job, due, now):
        return
    cause = f"It was to have finished by {definition.finish_by}. {why.unfinished(job, due)}"
    run = Run.objects.record_of(job, due)
    report_job(Kind.LATE, job, f"has not finished by {definition.finish_by}", cause, run, now, due)


def _latest_due_time(job: Job, deadline: datetime) -> datetime | None:
    """The last due time before the deadline or, without a schedule, the last request in its line."""
    if job.definition.schedule:
        due = Timetables().of(job.definition).last_in(job.created_at, deadline - INSTANT)
        is_unplanned = due and job.next_due_at and due >= job.next_due_at
        return due if due and (is_unplanned or Run.objects.record_of(job, due)) else None
    ids = [job.pk, *batches.upstream([job.pk]).values_list("pk", flat=True)]
    asked = Run.objects.filter(job__in=sql.among(ids), due_at__range=(job.created_at, deadline - INSTANT))
    recent = asked.filter(due_at__gt=deadline - timedelta(days=3)).exclude(role=Role.RESIDENT)
    latest: datetime | None = recent.exclude(state=RunState.CANCELLED).aggregate(at=Max("due_at"))["at"]
    return latest


def _is_late(job: Job, due: datetime, now: datetime) -> bool:
    """Whether that due time has neither succeeded nor been excused."""
    is_held = job.is_paused or Maintenance.is_on_at(now)
    if not job.definition.schedule:
        return not (job.last_success_at and job.last_success_at >= due) and not is_held
    if Run.objects.filter(job=job, due_at__gte=due, state=RunState.SUCCEEDED, misdated=False).exists():
        return False
    record = Run.objects.record_of(job, due)
    return not (record.reason in EXCUSES if record and record.finished_at else is_held)
