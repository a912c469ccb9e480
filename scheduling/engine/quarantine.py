"""Keeps one bad job from holding up the batch that it is in."""

import logging
from collections.abc import Callable
from datetime import datetime

from scheduling.access.audit import SCHEDULER
from scheduling.db.timeouts import UNREACHABLE
from scheduling.engine import transitions
from scheduling.engine.transitions import Hold
from scheduling.models import JobState, Reason, Run
from scheduling.models.run import WAITING

logger = logging.getLogger(__name__)


def each_alone(work: Callable[[list[int]], object], job_ids: list[int], now: datetime) -> None:
    """Do `work`, a transaction, for all the jobs; if it fails, find the jobs at fault by halving."""
    try:
        work(job_ids)
    except UNREACHABLE:
        raise
    except Exception as error:
        if len(job_ids) == 1:
            logger.exception("job_unplannable job_id=%s", job_ids[0])
            _stop(job_ids[0], error, now)
        else:
            each_alone(work, job_ids[: len(job_ids) // 2], now)
            each_alone(work, job_ids[len(job_ids) // 2 :], now)


def _stop(job_id: int, error: Exception, now: datetime) -> None:
    """This must not need the job's definition, which may be what is broken."""
    with transitions.begin(now) as changes:
        job = transitions.lock_job(job_id)
        reason = f"it cannot be scheduled ({type(error).__name__}: {error}). Mend it, then resume it."
        changes.change_job(job, JobState.STOPPED, reason, SCHEDULER)
        changes.set(job, next_due_at=None, wake_at=None)
        for run in Run.objects.filter(job=job, finished_at=None, state__in=WAITING):
            changes.hold(run, job, Hold(Reason.STOPPED, f"The job was stopped: {reason}"))
            changes.set(run, expires_at=None)
