"""The incidents that no run reports: jobs that are behind, and trouble with the installation.

A restart looks like either for a moment, so trouble must have been seen for a third of a lease.
"""

import logging
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from scheduling import conf
from scheduling.alerts import deadlines, incidents, messages
from scheduling.alerts.recipients import Directory
from scheduling.db.timeouts import UNREACHABLE
from scheduling.models import Incident, Job
from scheduling.monitoring import behind, cron, installation, why

Kind = Incident.Kind

BATCH = 200
CLOSED_BY_A_PERSON = (Kind.MISDATED, Kind.RESTORED)
#: A pass leaves the remaining jobs to the next one after this many seconds.
PASS_SECONDS = 3

logger = logging.getLogger(__name__)


class Refusal(NamedTuple):
    server: str
    cause: str


class Watch:
    """Calling it is one pass. `ask_servers` says why Redis or the broker refuses, if one does."""

    def __init__(self, ask_servers: Callable[[], Refusal | None] = lambda: None) -> None:
        self._ask_servers = ask_servers
        self._trouble_seen: dict[str, datetime] = {}
        self._behind_seen: dict[int, datetime] = {}
        self._after_job = 0

    def __call__(self, now: datetime) -> None:
        try:
            self._watch_installation(now)
        finally:
            self._watch_jobs(now)
            deadlines.check_finish_by(now)
            deadlines.check_warn_after(now)

    def _watch_jobs(self, now: datetime) -> None:
        outage_keys = _outages_since(now - timedelta(seconds=conf.overdue_seconds()))
        give_up = time.monotonic() + PASS_SECONDS
        while self._watch_some_jobs(outage_keys, now) and time.monotonic() < give_up:
            pass
        _tell_withheld(outage_keys, now)

    def _watch_installation(self, now: datetime) -> None:
        stored = Incident.objects.open().filter(job=None, order=None).exclude(kind__in=CLOSED_BY_A_PERSON)
        known = {each.key: each for each in stored}
        found = {each.key: each for each in self._findings(now, known)}
        self._trouble_seen = {key: self._trouble_seen.get(key, now) for key in found}
        for key in known.keys() - found.keys():
            with transaction.atomic():
                if incident := incidents.find_open(key):
                    incidents.close(incident, messages.recovery_of(incident), now)
        for key, finding in found.items():
            is_unchanged = key in known and known[key].message == finding.message
            if not is_unchanged and _has_lasted(self._trouble_seen[key], now):
                _report_trouble(finding, now)

    def _findings(self, now: datetime, known: dict[str, Incident]) -> Iterable[Incident]:
        refusal = self._ask_servers()
        if refusal:
            yield installation.finding(
                Kind.REDIS, refusal.server, f"{refusal.server} cannot be used: {refusal.cause}", now
            )
        for missing in installation.missing_parts(installation.queues(None, []), now):
            # Without a broker no worker can take a run, which is no news of its own.
            if not (refusal and missing.kind == Kind.NO_WORKER and missing.key not in known):
                yield missing
        yield from installation.wrong_clocks(now)
        yield from installation.undelivered_alerts(now)
        yield from installation.ending_calendars(now)
        yield from installation.unwatched_folders(now, known)
        yield from cron.findings(now)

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
        for job in (job for job in jobs if _has_lasted(seen[job.pk], now)):
            _report_behind(job, outage_keys, now)
        return bool(last)


def _has_lasted(since: datetime, now: datetime) -> bool:
    return abs(now - since).total_seconds() >= conf.lease_seconds() / 3


def _report_trouble(finding: Incident, now: datetime) -> None:
    with transaction.atomic():
        if incident := incidents.report(finding, now):
            directory, job = Directory(), incident.chain and incident.chain.first_job
            recipients = directory.of_job(job) if job else directory.operators()
            reachable = [name for name in recipients if f"{Kind.UNDELIVERED}:{name}" != incident.key]
            incidents.tell(incident, reachable, messages.about_installation(incident), now)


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
