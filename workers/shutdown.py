"""Tells pool processes that their worker is shutting down, which Celery's warm shutdown does not."""

import atexit
import os
import signal
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from scheduling import conf
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome

INTERRUPTED = Outcome(RunState.INTERRUPTED, Reason.SHUTDOWN, "Its worker was shutting down.")

# The environment reaches pool processes whether they are forked or spawned.
VARIABLE = "_HOROLOG_SHUTDOWN_NOTICE"

_terminated_at: float | None = None


def prepare() -> None:
    notice = Path(tempfile.gettempdir(), f"horolog-shutdown-{uuid.uuid4().hex}")
    os.environ[VARIABLE] = str(notice)
    atexit.register(notice.unlink, missing_ok=True)


def announce(at_once: bool) -> None:
    """Write the notice. Its time of modification is when to end running jobs, on the monotonic clock."""
    notice = Path(os.environ[VARIABLE])
    if at_once or not notice.exists():
        draft = notice.with_suffix(".draft")
        draft.touch()
        os.utime(draft, (end := time.monotonic() + (0 if at_once else conf.shutdown_seconds()), end))
        draft.replace(notice)


def seconds_left() -> float | None:
    """How long running jobs may go on; `None` if no shutdown has begun."""
    try:
        return os.stat(os.environ[VARIABLE]).st_mtime - time.monotonic()  # noqa: PTH116
    except (KeyError, FileNotFoundError):
        return None if _terminated_at is None else _terminated_at + conf.shutdown_seconds() - time.monotonic()


def has_begun() -> bool:
    return seconds_left() is not None


def reached_the_pool() -> bool:
    """Whether this process got TERM itself. Then its job most likely did too."""
    return _terminated_at is not None


def defer_termination() -> Callable[[], None]:
    """Until the returned function is called, TERM begins a shutdown instead of ending this process.

    systemd signals a worker's whole group, and Celery would end a pool process in the middle of its run.
    """

    def note(*_: object) -> None:
        global _terminated_at
        _terminated_at = _terminated_at or time.monotonic()

    def restore() -> None:
        global _terminated_at
        signal.signal(signal.SIGTERM, former)
        _terminated_at = None

    former = signal.signal(signal.SIGTERM, note)
    return restore
