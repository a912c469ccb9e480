"""Incidents that no run reports: a silent Beat, and overdue jobs.

A restart of Beat or of the database looks like either for a moment, so a process must have seen the trouble
for a third of a lease before it alerts.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from datetime import datetime

from django.db import transaction

from scheduling import conf
from scheduling.alerts import incidents, messages
from scheduling.alerts.messages import Message
from scheduling.alerts.recipients import Directory
from scheduling.models import Incident, Node, Revision
from scheduling.monitoring import health, nodes

JOBS_PER_QUEUE = 1000


class Watch(ABC):
    """Calling it is one pass."""

    kind: str

    def __init__(self) -> None:
        self._first_seen: dict[str, datetime] = {}

    @abstractmethod
    def troubles(self, now: datetime) -> set[str]:
        """The key of each incident that should be open."""

    @abstractmethod
    def news(self, key: str, now: datetime) -> dict[str, Message]:
        """A message for each recipient."""

    @abstractmethod
    def recovery(self, key: str) -> Message: ...

    def __call__(self, now: datetime) -> None:
        # In this order, a slow pass cannot close an incident that is newer than what it saw.
        known = list(incidents.still_open().filter(kind=self.kind))
        self._first_seen = {key: self._first_seen.get(key, now) for key in self.troubles(now)}
        for incident in known:
            if incident.key not in self._first_seen:
                self._end(incident, now)
        for key, since in self._first_seen.items():
            if (now - since).total_seconds() >= conf.lease_seconds() / 3 and (news := self.news(key, now)):
                self._go_on(key, news, now)

    def _go_on(self, key: str, news: dict[str, Message], now: datetime) -> None:
        incident, _ = incidents.begin(self.kind, key, now)
        if news.keys() - set(incident.alerts.values_list("recipient", flat=True)):
            with transaction.atomic():
                # Whoever closes it must see these alerts, or their recipients would not hear of its end.
                if incidents.still_open().filter(pk=incident.pk).select_for_update():
                    incidents.tell(incident, news, now)

    def _end(self, incident: Incident, now: datetime) -> None:
        with transaction.atomic():
            if incidents.close(incident, now):
                told = incident.alerts.values_list("recipient", flat=True)
                incidents.tell(incident, dict.fromkeys(told, self.recovery(incident.key)), now, recovery=True)


class BeatWatch(Watch):
    kind = Incident.Kind.NO_BEAT

    def troubles(self, now: datetime) -> set[str]:
        return set() if nodes.alive(Node.Role.BEAT).exists() else {""}

    def news(self, key: str, now: datetime) -> dict[str, Message]:
        return dict.fromkeys(Directory().operators(), messages.no_beat())

    def recovery(self, key: str) -> Message:
        return messages.beat_is_back()


class OverdueWatch(Watch):
    """An incident is a queue's, not a job's: one dead worker must not send a message for each of its jobs."""

    kind = Incident.Kind.OVERDUE

    def troubles(self, now: datetime) -> set[str]:
        return {
            *health.unplanned(now).values_list("process_class__queue", flat=True).distinct(),
            *health.untaken(now).values_list("queue", flat=True).distinct(),
        }

    def news(self, key: str, now: datetime) -> dict[str, Message]:
        """Each recipient reads only of the jobs whose alerts go to them."""
        served, directory = nodes.served_queues(), Directory()
        jobs = health.unplanned(now).filter(process_class__queue=key).select_related("owner")
        runs = health.untaken(now).filter(queue=key).select_related("job__owner")
        found = {job: health.unplanned_concern(job) for job in Revision.preloading(jobs[:JOBS_PER_QUEUE])}
        for run in Revision.preloading(runs[:JOBS_PER_QUEUE]):
            found.setdefault(run.job, health.untaken_concern(run, served))
        concerns = defaultdict(list)
        for job, concern in found.items():
            for recipient in directory.of_job(job):
                concerns[recipient].append(concern)
        return {recipient: messages.overdue(key, theirs) for recipient, theirs in concerns.items()}

    def recovery(self, key: str) -> Message:
        return messages.no_longer_overdue(key)
