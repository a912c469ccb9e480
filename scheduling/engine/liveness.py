"""Finds the runs whose worker went silent. Ages are measured on the database's clock."""

from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from scheduling.engine import endings, release, transitions
from scheduling.models import Reason, Run, RunState
from scheduling.models.outcomes import Outcome


def running() -> QuerySet[Run]:
    return Run.objects.filter(state=RunState.RUNNING)


def holders() -> QuerySet[Run]:
    """The running runs that hold slots: all but the steps within resident tasks."""
    return running().filter(task_id=None)


def steps_of(task: Run) -> QuerySet[Run]:
    return running().filter(task_id=task.pk)


def beat(run: Run) -> bool:
    """False if the run is no longer its holder's."""
    return bool(running().filter(pk=run.pk, holder=run.holder).update(heartbeat_at=Now()))


def cancellation(run: Run) -> tuple[int, str] | None:
    """Which of the holder's runs was cancelled, and by whom."""
    held = running().filter(job=run.job_id, finished_at=None, holder=run.holder)
    return held.exclude(cancelled_by="").order_by("step").values_list("pk", "cancelled_by").first()


def silent(lease: float) -> QuerySet[Run]:
    return holders().filter(heartbeat_at__lt=Now() - timedelta(seconds=lease))


def start_clocks() -> None:
    """A claim writes no heartbeat, and most runs end before their first; silence counts from here."""
    for run_id in holders().filter(heartbeat_at=None).values_list("pk", flat=True):
        running().filter(pk=run_id, heartbeat_at=None).update(heartbeat_at=Now())


def declare_lost(run: Run, lease: float, now: datetime, note: str = "") -> bool:
    """Call this only for a run that Redis does not hear either. A resident task and its step go together."""
    with release.deciding(now) as changes:
        job = transitions.lock_job(run.job_id)
        # The row's own lock makes a heartbeat come either before this check or after the commit.
        if not list(silent(lease).filter(pk=run.pk).select_for_update(no_key=True).values_list("pk")):
            return False
        for lost in running().filter(job=job, holder=run.holder).order_by("-step"):
            message = (
                f"Nothing was heard from {lost.host} for {lease:g} s. What the job did is unknown. {note}"
            )
            endings.conclude(changes, job, lost, Outcome(RunState.LOST, Reason.SILENT, message.strip()))
    return True
