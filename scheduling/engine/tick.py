"""What awaits a Beat, read in one statement, so that an idle tick costs nothing more."""

from datetime import UTC, datetime
from typing import NamedTuple

from scheduling.db import sql

NEVER = datetime.max.replace(tzinfo=UTC)

_FIRSTS = ", ".join(
    f"(SELECT min({column}) FROM scheduling_{table} WHERE {column} IS NOT NULL)"
    for table, column in (
        ("job", "next_due_at"),
        ("job", "wake_at"),
        ("job", "paused_until"),
        ("processclass", "paused_until"),
        ("run", "check_at"),
        ("run", "expires_at"),
    )
)
_QUERY = f"""SELECT {_FIRSTS},
    (SELECT max(line) FROM scheduling_run WHERE state = 'pending'),
    (SELECT max(process_class_id) FROM scheduling_run WHERE state = 'queued')"""


class Agenda(NamedTuple):
    """The earliest of each kind of timer, and whether any run waits in a line or for a worker."""

    due_time: datetime
    job_timer: datetime
    pause_end: datetime
    run_timer: datetime
    has_lines: bool
    has_queued: bool

    @property
    def first(self) -> datetime:
        return min(self.due_time, self.job_timer, self.pause_end, self.run_timer)


def read() -> Agenda:
    [(*moments, line, queued)] = sql.execute(_QUERY)
    due, wake, job_pause, class_pause, check, expiry = map(_instant, moments)
    return Agenda(due, wake, min(job_pause, class_pause), min(check, expiry), bool(line), bool(queued))


def _instant(value: datetime | str | None) -> datetime:
    """SQLite gives text, in UTC."""
    return datetime.fromisoformat(value).replace(tzinfo=UTC) if isinstance(value, str) else value or NEVER
