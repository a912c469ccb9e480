"""What a schedule means, before it is saved."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from django.utils import timezone

from scheduling import conf
from scheduling.definitions import Definition, Timing
from scheduling.errors import HorologError
from scheduling.rules import RuleError
from scheduling.timetables import defaults
from scheduling.timetables.timetable import Timetables, localise

MOST_TIMES = 10_000


class _Asked(Definition, Timing):
    section = ""


@dataclass(frozen=True)
class Preview:
    dialect: str
    timezone: str
    words: str
    warnings: list[str]
    times: list[datetime]


def preview(keys: dict[str, object], after: datetime | None = None, count: int = 5) -> Preview:
    """`keys` are a job's schedule, dialect, timezone, start_at and end_at; empty ones take their defaults."""
    if count > MOST_TIMES:
        raise HorologError(f"A preview shows up to {MOST_TIMES:,} times.")
    given = {key: value for key, value in keys.items() if value not in (None, "")}
    definition, timetables = _Asked.read("", given), Timetables()
    if not definition.schedule:
        raise HorologError('The schedule is empty. Write one such as "FREQ=DAILY; BYHOUR=7" or "0 7 * * *".')
    try:
        now = (
            localise(after, Timing(timezone=definition.timezone or conf.time_zone()))
            if after
            else timezone.now()
        )
        definition = defaults.with_defaults(definition, None, timetables, now)
    except RuleError as error:
        raise HorologError(str(error)) from None
    timetable = timetables.of(definition)
    assert timetable.rule
    times = list(islice(timetable.after(now), count))
    warnings = timetable.warnings + (
        [] if times else ["It has no further due time, so a job would be refused."]
    )
    return Preview(
        timetable.rule.dialect, str(definition.timezone), timetable.rule.describe(), warnings, times
    )
