"""Waits out an outage of the database."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from scheduling import conf
from scheduling.db import timeouts
from workers import shutdown

T = TypeVar("T")

RETRY_SECONDS = 0.5

logger = logging.getLogger(__name__)


def retry_while_unreachable(call: Callable[[], T], give_up: Callable[[], bool]) -> T:
    """Repeat an idempotent call until the database answers."""
    while True:
        try:
            with timeouts.recovering():
                return call()
        except timeouts.UNREACHABLE as error:
            if give_up():
                raise
            logger.warning("database_unreachable error=%s", " ".join(str(error).split()))
            time.sleep(RETRY_SECONDS)


def is_past_shutdown() -> bool:
    """Whether the worker has had all the time that it gets to shut down."""
    left = shutdown.seconds_left()
    return left is not None and left < -conf.kill_grace_seconds()
