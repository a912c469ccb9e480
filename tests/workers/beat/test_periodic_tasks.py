import threading
from datetime import timedelta

import pytest
from celery import Celery
from django.utils import timezone
from django_celery_beat.models import IntervalSchedule, PeriodicTask, PeriodicTasks

from workers.beat.periodic_tasks import PeriodicTaskDriver


@pytest.mark.parametrize("reading", range(1, 12))
def test_a_periodic_task_fires_once_whenever_the_table_is_edited(
    transactional_db, redis_server, monkeypatch, reading
):
    """The edit lands just before the scheduler asks for the `reading`-th time whether there was one."""
    PeriodicTask.objects.create(
        name="hourly",
        task="shop.bill",
        interval=IntervalSchedule.objects.create(every=1, period="hours"),
        last_run_at=timezone.now() - timedelta(hours=2),
    )
    last_change, readings = PeriodicTasks.last_change, []

    def edit_and_read():
        readings.append(None)
        if len(readings) == reading:
            PeriodicTasks.update_changed()
        return last_change()

    monkeypatch.setattr(PeriodicTasks, "last_change", edit_and_read)
    no_waiting = threading.Event()
    no_waiting.set()
    with Celery(broker=redis_server.url, set_as_current=False) as app:
        driver = PeriodicTaskDriver(app)
        for _ in range(12):
            driver.drive(no_waiting, timezone.now())
        driver._discard()

    assert len(readings) >= reading
    with redis_server.client() as client:
        assert client.llen("celery") == 1
