"""The peers' Celery app. It uses Django only where DJANGO_SETTINGS_MODULE is set."""

import os
import sys
from datetime import datetime, timedelta
from typing import Any

from celery import Celery, signals

from benchmarks import peers

AHEAD = timedelta(seconds=int(os.environ.get(peers.CLOCK_AHEAD, 0)))


class App(Celery):
    def now(self) -> datetime:
        return super().now() + AHEAD


app = App("peer", broker=os.environ["HOROLOG_REDIS_URL"])
app.conf.update(
    task_default_queue="default",
    worker_send_task_events=True,  # as Horolog's workers do
    result_backend=os.environ.get(peers.RESULT_BACKEND),
    task_ignore_result=peers.RESULT_BACKEND not in os.environ,
    result_expires=None,
    redbeat_redis_url=os.environ["HOROLOG_REDIS_URL"],
    redbeat_lock_timeout=600,  # its default, five times the max-interval, would lapse during a burst
    CELERY_DB_REUSE_MAX=1_000_000,
)


@app.task(name=peers.TASK)
def nothing(number: int) -> None:
    pass


def publish(number: int) -> None:
    nothing.delay(number)


@signals.beat_init.connect
def announce(**_: Any) -> None:
    print(peers.READY, file=sys.__stderr__, flush=True)
