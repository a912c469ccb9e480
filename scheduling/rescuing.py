"""Finds the runs whose worker went silent. Ages are measured on the database's clock."""

from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from scheduling import concluding, releasing, transitions
from scheduling.models import Reason, Run, RunState
from scheduling.outcomes import Outcome


def running() -> QuerySet[Run]:
    return Run.objects.filter(state=RunState.RUNNING)


def silent(lease: float) -> QuerySet[Run]:
    return running().filter(heartbeat_at__lt=Now() - timedelta(seconds=lease))


def start_clocks() -> None:
    """A claim writes no heartbeat, and most runs end before their first; silence counts from here."""
    for run_id in running().filter(heartbeat_at=None).values_list("pk", flat=True):
        running().filter(pk=run_id, heartbeat_at=None).update(heartbeat_at=Now())


def declare_lost(run: Run, lease: float, now: datetime, note: str = "") -> bool:
    """Call this only for a run that Redis does not hear either. A resident task and its step go together."""
    with releasing.deciding(now) as changes:
        job = transitions.lock_job(run.job_id)
        held = list(running().filter(job=job, holder=run.holder).order_by("step", "pk"))[::-1]
        if not held or silent(lease).filter(pk=held[-1].pk).first() is None:
            return False
        for lost in held:
            message = (
                f"Nothing was heard from {lost.host} for {lease:g} s. What the job did is unknown. {note}"
            )
            concluding.conclude(changes, job, lost, Outcome(RunState.LOST, Reason.SILENT, message.strip()))
    return True
