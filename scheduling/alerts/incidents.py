"""The only place where an incident changes. Call these within a transaction.

For a job's or an order's incident the caller holds that row's lock; the others have one watcher at a time.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from scheduling import conf
from scheduling.alerts.messages import Message
from scheduling.models import Alert, Incident, Job, Order
from scheduling.models.outbox import OutboxState
from scheduling.models.outcomes import storable

Kind = Incident.Kind

BATCH = 500
LONGEST_MESSAGE = 4500
#: Each of these is news of its own, unlike trouble that merely goes on.
APART = (Kind.LATE, Kind.SLOW, Kind.LINGERING, Kind.UNDECIDED)
EVENTS = (Kind.STOPPED, Kind.LOST, Kind.INTERRUPTED, Kind.SUSPENDED, *APART)


def key_of(subject: Job | Order, kind: str = "") -> str:
    """A job has one incident for how it stands, and one of its own for each kind in `APART`."""
    return f"{kind if kind in APART else subject._meta.model_name}:{subject.pk}"


def find_open(key: str) -> Incident | None:
    return Incident.objects.open().filter(key=key).select_for_update(no_key=True).first()


def report(found: Incident, now: datetime) -> Incident | None:
    """Store a finding, as a new incident or in its subject's open one. Returns it if it is news."""
    found.message = storable(found.message[:LONGEST_MESSAGE])
    known = find_open(found.key)
    if known and not _calls_again(known, found.kind):
        if known.kind == found.kind:
            known.message, known.run_id, known.due_at = found.message, found.run_id, found.due_at
            known.save(update_fields=["message", "run_id", "due_at"])
        return None
    if known:
        found.pk, found.raised = known.pk, known.raised + 1
    found.opened_at = now
    found.save()
    _mark(found.job)
    return found


def tell(incident: Incident, recipients: Iterable[str], message: Message, now: datetime) -> None:
    """Store the alert of each recipient who has none yet. For a closed incident it is the last word."""
    shared = {"incident": incident, "raised": incident.raised, "recovery": bool(incident.closed_at)}
    alerts = [
        Alert(recipient=name, created_at=now, next_attempt_at=None, **message._asdict(), **shared)
        for name in recipients
    ]
    Alert.objects.bulk_create(alerts, ignore_conflicts=True)


def close(incident: Incident, message: Message, now: datetime) -> None:
    """Close an incident, and tell those who were told of it."""
    incident.closed_at = now
    incident.save(update_fields=["closed_at"])
    tell(incident, sorted(set(incident.alerts.values_list("recipient", flat=True))), message, now)
    _mark(incident.job)


def attended(key: str, by: str, now: datetime, only: str | None = None) -> None:
    """A person has done something about it. It needs nobody now, but any further trouble raises it again."""
    found = Incident.objects.open().filter(key=key, kind__in=[only] if only else Kind.values)
    found.update(acknowledged_at=now, acknowledged_by=by, muted=False)


def acknowledge(incident: Incident, by: str, now: datetime) -> None:
    """A person knows of it, and wants to hear no more until it ends or becomes something else."""
    Incident.objects.filter(pk=incident.pk).update(acknowledged_at=now, acknowledged_by=by, muted=True)


def prune(now: datetime) -> None:
    limit = now - timedelta(days=max(conf.number("HOROLOG_KEEP_DAYS", 30), 2))
    # The first alert of a summary carries the others, so its incident stays until theirs may go too.
    unsent = Alert.objects.filter(state=OutboxState.PENDING).exclude(incident__closed_at__lt=limit)
    needed = Alert.objects.filter(thread__in=unsent.exclude(thread="").values("thread")).values("incident")
    old = Incident.objects.filter(closed_at__lt=limit).exclude(pk__in=needed)
    while ids := list(old.values_list("pk", flat=True)[:BATCH]):
        Incident.objects.filter(pk__in=ids).delete()


def _calls_again(known: Incident, kind: str) -> bool:
    """Whether trouble of this kind is news to those who have an open incident about the same thing."""
    if not known.acknowledged_at:
        return kind == Kind.STOPPED
    return not known.muted or kind != known.kind or kind in EVENTS


def _mark(job: Job | None) -> None:
    if job:
        job.alerted = Incident.objects.open().filter(job=job).exists()
        job.save(update_fields=["alerted"])
