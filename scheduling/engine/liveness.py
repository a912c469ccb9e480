"""Finds the runs whose worker went silent. Ages are measured on the database's clock."""

from datetime import datetime, timedelta

from django.db.models.functions import Now

from scheduling.engine import committing, endings, locking
from scheduling.models import Reason, Run, RunState
from scheduling.models.outcomes import Outcome
from scheduling.models.run import RunQuerySet


def holders() -> RunQuerySet:
    """The running runs that hold slots: all but the steps within residents."""
    return Run.objects.running().filter(resident_id=None)


def steps_of(resident: Run) -> RunQuerySet:
    return Run.objects.running().filter(resident_id=resident.pk)


def heartbeat(run: Run) -> bool:
    """Note that the run's holder is alive. False if the run is no longer its holder's."""
    return bool(Run.objects.running().filter(pk=run.pk, holder=run.holder).update(heartbeat_at=Now()))


def cancellation(run: Run) -> tuple[int, str] | None:
    """Which of the holder's runs was cancelled, and by whom."""
    held = Run.objects.live().running().filter(job=run.job_id, holder=run.holder)
    return held.exclude(cancelled_by="").order_by("step").values_list("pk", "cancelled_by").first()


def silent(lease: float) -> RunQuerySet:
    """The holders of which the database has not heard for a whole lease."""
    return holders().filter(heartbeat_at__lt=Now() - timedelta(seconds=lease))


def start_clocks() -> None:
    """Count silence from now for runs without a heartbeat. A claim writes none: most runs end before one."""
    for run_id in holders().filter(heartbeat_at=None).values_list("pk", flat=True):
        Run.objects.running().filter(pk=run_id, heartbeat_at=None).update(heartbeat_at=Now())


def declare_lost(run: Run, lease: float, now: datetime, note: str = "") -> bool:
    """End a silent run, or a resident and its step, as lost. Redis must not have heard of it either."""
    with committing.transaction(now) as tx:
        job = locking.lock_job(run.job_id)
        # The row's own lock makes a heartbeat come either before this check or after the commit.
        if not list(silent(lease).filter(pk=run.pk).select_for_update(no_key=True).values_list("pk")):
            return False
        for lost in Run.objects.running().filter(job=job, holder=run.holder).order_by("-step"):
            message = (
                f"Nothing was heard from {lost.host} for {lease:g} s. What the job did is unknown. {note}"
            )
            endings.end(tx, job, lost, Outcome(RunState.LOST, Reason.SILENT, message.strip()))
    return True
