"""Publishes queued runs. A message is only a hint: the row decides, so losing or doubling one is safe."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import kombu
import redis
from django.dispatch import receiver

from scheduling.engine import signals
from scheduling.engine.transitions import Delivery
from workers.transport import broker

SENT_HEADER = "horolog_sent"

logger = logging.getLogger(__name__)


class _Link(threading.local):
    """A connection of our own: the app's pool retries for long, and may block for ever on a frozen Redis."""

    key: tuple[int, str] | None = None
    producer: Any = None

    def open(self) -> Any:
        if self.key != (key := (os.getpid(), broker.url())):
            connection = broker.app.connection_for_write(transport_options=broker.TIME_LIMITS)
            connection.ensure_connection(max_retries=0)
            self.producer, self.key = kombu.Producer(connection.channel(), serializer="json"), key
        return self.producer


_link = _Link()


@receiver(signals.runs_queued)
def publish(deliveries: Sequence[Delivery], **_: Any) -> None:
    try:
        producer = _link.open()
        with producer.batch():
            for delivery in deliveries:
                _publish_one(producer, delivery)
    except Exception as error:
        _link.key = None
        logger.warning("publish_failed runs=%d error=%r; Beat will send them again", len(deliveries), error)


def _publish_one(producer: Any, delivery: Delivery) -> None:
    """Publish in Celery's task protocol, version 2. `send_task` would cost twice as much."""
    task_id = str(uuid.uuid4())
    headers = {
        "lang": "py",
        "task": broker.TASK,
        "id": task_id,
        "shadow": delivery.name,
        "argsrepr": f"run {delivery.run_id}",
        "kwargsrepr": "",
        "ignore_result": True,
        SENT_HEADER: delivery.sent_at.timestamp(),
    }
    body: tuple[object, ...] = ([delivery.run_id, delivery.queue], {}, {})
    producer.publish(
        body,
        exchange="",
        routing_key=delivery.queue,
        headers=headers,
        correlation_id=task_id,
        priority=broker.LAST_PRIORITY if delivery.gives_way else 0,
    )


@receiver(signals.steps_waiting)
def wake_residents(job_ids: Iterable[int], **_: Any) -> None:
    with suppress(redis.RedisError), broker.store().pipeline(transaction=False) as pipeline:
        for key in map(_wake_key, job_ids):
            pipeline.lpush(key, 1)
            pipeline.ltrim(key, 0, 15)
            pipeline.expire(key, 5)
        pipeline.execute()


def wait_for_step(job_id: int, seconds: float) -> None:
    """Return when an order may be waiting for this job, and after `seconds` in any case."""
    try:
        broker.store().blpop([_wake_key(job_id)], timeout=seconds)
    except redis.RedisError:
        time.sleep(seconds)


def _wake_key(job_id: int) -> str:
    return f"horolog:wake:{job_id}"
