"""Opens the incidents of jobs that are behind."""

import logging
import time
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from scheduling import conf
from scheduling.alerts import incidents, messages
from scheduling.alerts.recipients import Directory
from scheduling.db.timeouts import UNREACHABLE
from scheduling.models import Incident, Job
from scheduling.monitoring import behind, installation, why

Kind = Incident.Kind

BATCH = 200
#: A pass leaves the remaining jobs to the next one after this many seconds.
PASS_SECONDS = 3

logger = logging.getLogger(__name__)


class WorkCheck:
    """Calling it is one pass."""

    def __init__(self) -> None:
        self._behind_seen: dict[int, datetime] = {}
        self._after_job = 0

    def __call__(self, now: datetime) -> None:
        outage_keys = _outages_since(now - timedelta(seconds=conf.overdue_seconds()))
        give_up = time.monotonic() + PASS_SECONDS
        while self._watch_some_jobs(outage_keys, now) and time.monotonic() < give_up:
            pass
        _tell_withheld(outage_keys, now)

    def _watch_some_jobs(self, outage_keys: set[str], now: datetime) -> bool:
        """Judge the next batch of suspects. True if there are more."""
        suspects = behind.suspects(now).filter(pk__gt=self._after_job).order_by("pk")
        ids = list(suspects.values_list("pk", flat=True)[:BATCH])
        first, last = self._after_job, ids[-1] if len(ids) == BATCH else None
        self._after_job = last or 0
        jobs = list(behind.jobs_among(suspects.filter(pk__in=ids), now)) if ids else []
        seen = {job.pk: self._behind_seen.get(job.pk, now) for job in jobs}
        elsewhere = {
            key: at for key, at in self._behind_seen.items() if key <= first or (last and key > last)
        }
        self._behind_seen = elsewhere | seen
        for job in (job for job in jobs if has_lasted(seen[job.pk], now)):
            _report_behind(job, outage_keys, now)
        return bool(last)


def has_lasted(since: datetime, now: datetime) -> bool:
    return abs(now - since).total_seconds() >= conf.lease_seconds() / 3


def _report_behind(job: Job, outage_keys: set[str], now: datetime) -> None:
    """Open the job's incident. Operators who know of an outage that explains it are not told yet."""
    cause = _cause(job, now)
    is_explained = Job.objects.filter(_explained_by(outage_keys), pk=job.pk).exists()
    with transaction.atomic():
        unchanged = Job.objects.filter(
            pk=job.pk, state=job.state, owed_since=job.owed_since, last_success_at=job.last_success_at
        )
        if not unchanged.filter(retired_at=None).select_for_update(no_key=True, skip_locked=True):
            return
        found = Incident(kind=Kind.BEHIND, key=incidents.key_of(job), job=job, message=cause)
        found.withheld = is_explained
        if incident := incidents.report(found, now):
            directory = Directory()
            spared = directory.operators() if is_explained else []
            recipients = [name for name in directory.of_job(job) if name not in spared]
            incidents.tell(incident, recipients, messages.about_job(job, "is behind", cause, None), now)


def _cause(job: Job, now: datetime) -> str:
    """The cause is only the text, so failing to find it must not keep the incident from opening."""
    try:
        return why.behind(job, now)
    except UNREACHABLE:
        raise
    except Exception:
        logger.exception("cause_unknown job_id=%s", job.pk)
        return "It is behind. Ask `jobs why` for the cause."


def _outages_since(moment: datetime) -> set[str]:
    """The keys of the outages that are open, or were until after that moment."""
    outages = Incident.objects.filter(kind__in=installation.OUTAGES, job=None)
    return set(outages.filter(Q(closed_at=None) | Q(closed_at__gt=moment)).values_list("key", flat=True))


def _explained_by(outage_keys: set[str]) -> Q:
    """The condition for the jobs that these outages keep from running."""
    if any(not key.startswith(Kind.NO_WORKER) for key in outage_keys):
        return Q(pk__isnull=False)
    return Q(process_class__queue__in=[key.partition(":")[2] for key in outage_keys])


def _tell_withheld(outage_keys: set[str], now: datetime) -> None:
    """Tell the operators of the jobs that are still behind although the outage is over."""
    withheld = Incident.objects.needing_a_person().filter(withheld=True)
    unexplained = withheld.exclude(Exists(Job.objects.filter(_explained_by(outage_keys), pk=OuterRef("job"))))
    for key in list(unexplained.values_list("key", flat=True)[:BATCH]):
        with transaction.atomic():
            if (incident := incidents.find_open(key)) and (job := incident.job):
                incident.withheld, incident.message = False, _cause(job, now)
                incident.save(update_fields=["withheld", "message"])
                message = messages.about_job(job, "is behind", incident.message, None)
                incidents.tell(incident, Directory().of_job(job), message, now)
