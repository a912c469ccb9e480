"""Keeps django-celery-beat's rows and `beat_schedule` firing, from one Beat at a time."""

import sys
import threading
import time
import uuid
from datetime import datetime
from typing import Any

import celery.beat
from celery import Celery
from django.apps import apps

from scheduling import conf, nodes
from scheduling.models import Duty
from workers.transport import broker

DUTY = "periodic_tasks"
DEFAULT_SCHEDULER = "celery.beat:PersistentScheduler"
LONGEST_SLEEP = 2.0


def is_wanted() -> bool:
    """False if another Beat of the project's fires them."""
    return conf.text("HOROLOG_PERIODIC_TASKS").lower() not in ("off", "false", "0")


def refuse_rival(app: Celery) -> None:
    """Exit if the project's setting names another scheduler, which may be firing the same entries."""
    named = app.conf.beat_scheduler
    is_harmless = named == DEFAULT_SCHEDULER or str(named).startswith("workers.beat")
    if isinstance(named, str) and not is_harmless and not conf.text("HOROLOG_PERIODIC_TASKS"):
        sys.exit(
            f"Celery's beat_scheduler is {named}, and both would fire the periodic tasks. "
            'If this Beat replaces that one, set it to "workers.beat.Scheduler". '
            'If both run, set HOROLOG_PERIODIC_TASKS = "off".'
        )


class _RememberingScheduler(celery.beat.Scheduler):
    """Fires `beat_schedule`. When each entry last fired is kept with the duty, for whoever has that next."""

    def setup_schedule(self) -> None:
        self.merge_inplace(self.app.conf.beat_schedule)
        self.install_default_entries(self.schedule)
        for name, text in Duty.objects.get(name=DUTY).notes.items():
            if name in self.schedule:
                self.schedule[name].last_run_at = datetime.fromisoformat(text).astimezone(self.app.timezone)
        self.sync()

    def sync(self) -> None:
        times = {name: str(entry.last_run_at) for name, entry in self.schedule.items()}
        Duty.objects.filter(name=DUTY).update(notes=times)


class PeriodicTaskDriver:
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._token = uuid.uuid4().hex
        self._scheduler: Any = None
        self._safe_until = 0.0

    def drive(self, stopping: threading.Event, now: datetime) -> None:
        """Fire at most one entry, then wait until the next may be due."""
        sleep = min(LONGEST_SLEEP, conf.lease_seconds() / 3)
        try:
            if is_wanted() and self._is_on_duty():
                sleep = min(sleep, self._tick())
        except BaseException:
            self._discard()
            raise
        finally:
            stopping.wait(sleep)

    def resign(self) -> None:
        nodes.resign_duty(DUTY, self._token)

    def _is_on_duty(self) -> bool:
        lease = conf.lease_seconds()
        self._safe_until = time.monotonic() + lease / 2
        if nodes.keep_duty(DUTY, self._token, lease):
            return True
        # Another Beat may have fired meanwhile, so what this one remembers of the last runs is stale.
        self._discard()
        return nodes.take_duty(DUTY, self._token, lease)

    def _tick(self) -> float:
        """Celery counts an entry as fired although it could not be sent, so wait while the broker refuses."""
        self._scheduler = self._scheduler or _scheduler_class()(app=self._app, sync_every_tasks=1)
        if broker.refusal(of_store=False):
            return LONGEST_SLEEP
        return float(self._scheduler.tick() or 0) if time.monotonic() < self._safe_until else 0

    def _discard(self) -> None:
        if finalizer := getattr(self._scheduler, "_finalize", None):
            finalizer.cancel()  # or it would save its stale entries when the process exits
        self._scheduler = None


def _scheduler_class() -> Any:
    if not apps.is_installed("django_celery_beat"):
        return _RememberingScheduler
    from django_celery_beat.schedulers import DatabaseScheduler

    class OnceOnlyScheduler(DatabaseScheduler):  # type: ignore[misc]
        def reserve(self, entry: Any) -> Any:
            # Its own keeps the new entry only in the heap. An edit during a tick has the heap
            # rebuilt from the old entries, and the task would fire again.
            self._schedule[entry.name] = super().reserve(entry)
            return self._schedule[entry.name]

    # Without a mark of an earlier change, the scheduler overlooks the first one for five minutes.
    DatabaseScheduler.Changes.update_changed()
    return OnceOnlyScheduler
