"""Timers on jobs and classes: the end of a pause, `repeat`, and the checks of `min_tasks`."""

from datetime import datetime

from scheduling.access.audit import SCHEDULER
from scheduling.db import sql
from scheduling.engine import planner, readiness, release, transitions
from scheduling.engine.quarantine import each_alone
from scheduling.models import Job, ProcessClass
from scheduling.operations import controls
from scheduling.timetables import INSTANT

BATCH = 200


def end_pauses(now: datetime) -> None:
    """This goes before planning, so that a due time after a pause's end is not skipped."""
    for class_id, until in ProcessClass.objects.filter(paused_until__lte=now).values_list(
        "pk", "paused_until"
    ):
        assert until
        _end_class_pause(class_id, until, now)

    over = Job.objects.filter(paused_until__lte=now).order_by("pk")

    def resume(job_ids: list[int]) -> None:
        with release.deciding(now) as changes:
            for job in transitions.lock_jobs(over.filter(pk__in=sql.among(job_ids))):
                controls.resume_locked(changes, job, SCHEDULER, at=job.paused_until)

    if job_ids := list(over.order_by().values_list("pk", flat=True)):
        each_alone(resume, job_ids, now)


def _end_class_pause(class_id: int, until: datetime, now: datetime) -> None:
    """Its jobs are planned first, so that a broken one is stopped and does not fail the switch."""

    def account(job_ids: list[int]) -> None:
        with transitions.begin(now) as changes:
            planner.account(changes, transitions.lock_jobs_by_id(job_ids).values(), until - INSTANT)

    due = Job.objects.filter(process_class=class_id, next_due_at__lt=until)
    each_alone(account, list(due.values_list("pk", flat=True)), now)
    with release.deciding(now) as changes:
        controls.switch_class(changes, class_id, SCHEDULER, note=None, at=until)


def wake_jobs(now: datetime) -> None:
    due = Job.objects.filter(wake_at__lte=now)

    def wake(job_ids: list[int]) -> None:
        with release.deciding(now) as changes:
            for job in transitions.lock_jobs(due.filter(pk__in=job_ids), skip_locked=True):
                readiness.wake(changes, job)

    if job_ids := list(due.values_list("pk", flat=True)[:BATCH]):
        each_alone(wake, job_ids, now)


def check_min_tasks(now: datetime) -> None:
    """A scheduler has started."""
    with transitions.begin(now) as changes:
        for job in transitions.lock_jobs(Job.objects.filter(min_tasks__gt=0, retired_at=None).order_by("pk")):
            changes.set(job, wake_at=now)
