"""Keeps a worker's consumer alive through two troubles of Redis.

Celery ends the consumer for good if Redis answers with an error, as one does that is full or has become a
replica. And when Redis goes away while a message is unacknowledged, Celery 5.7 closes the dead connection
twice; the second time, kombu raises an AttributeError that would end the worker.
"""

import logging
from typing import Any

import redis
from celery.utils.imports import symbol_by_name
from kombu.exceptions import OperationalError

logger = logging.getLogger(__name__)


class _Reconnecting:
    connection_errors: tuple[type[BaseException], ...]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.connection_errors = (*self.connection_errors, redis.ResponseError, OperationalError)

    def on_connection_error_after_connected(self, error: Exception) -> None:
        try:
            super().on_connection_error_after_connected(error)  # type: ignore[misc]
        except AttributeError as failure:
            logger.warning("broker_connection_abandoned error=%s", failure)


def with_reconnect_fix(consumer: Any) -> type:
    """The project's consumer class, given as itself or by its name, without those faults."""
    return type("Consumer", (_Reconnecting, symbol_by_name(consumer)), {})
