"""Keeps django-celery-beat's rows and `beat_schedule` firing, from one Beat at a time."""

import threading
import time
import uuid
from datetime import datetime
from typing import Any

from celery import Celery
from django.apps import apps

from scheduling import conf
from scheduling.monitoring import nodes

DUTY = "periodic_tasks"
LONGEST_SLEEP = 2.0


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
            if apps.is_installed("django_celery_beat") and self._is_on_duty():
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
        from django_celery_beat.schedulers import DatabaseScheduler

        if not self._scheduler:
            # Without a mark of an earlier change, the scheduler overlooks the first one for five minutes.
            DatabaseScheduler.Changes.update_changed()
            self._scheduler = DatabaseScheduler(app=self._app, sync_every_tasks=1)
        return float(self._scheduler.tick() or 0) if time.monotonic() < self._safe_until else 0

    def _discard(self) -> None:
        if self._scheduler:
            self._scheduler._finalize.cancel()  # or it would save its stale entries when the process exits
            self._scheduler = None
