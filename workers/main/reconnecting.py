"""Keeps a worker alive when Redis goes away while one of its messages is unacknowledged.

Celery 5.7 closes the dead connection twice. The second time kombu tries to put the message back through a
transport that it has already dismantled, and the AttributeError would end the worker.
"""

import logging
from typing import Any

from celery.utils.imports import symbol_by_name

logger = logging.getLogger(__name__)


class _Reconnecting:
    def on_connection_error_after_connected(self, error: Exception) -> None:
        try:
            super().on_connection_error_after_connected(error)  # type: ignore[misc]
        except AttributeError as failure:
            logger.warning("broker_connection_abandoned error=%s", failure)


def with_reconnect_fix(consumer: Any) -> type:
    """The project's consumer class, given as itself or by its name, without that fault."""
    return type("Consumer", (_Reconnecting, symbol_by_name(consumer)), {})
