"""A definition's due times: its rule, with the stored calendars and its end."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache

from scheduling import calendars
from scheduling.definitions import CalendarDefinition, Timing
from scheduling.rules import Rule, parse, referenced_names

INSTANT = timedelta(microseconds=1)


def localise(moment: datetime, timing: Timing) -> datetime:
    return (moment if moment.tzinfo else moment.replace(tzinfo=timing.zone)).astimezone(UTC)


class Timetable:
    """Spans include both their ends. Without a rule nothing is ever due."""

    def __init__(self, rule: Rule | None, end: datetime | None) -> None:
        self.rule = rule
        self._end = end or datetime.max.replace(tzinfo=UTC)
        self._asked: tuple[datetime, datetime | None] | None = None

    @cached_property
    def warnings(self) -> list[str]:
        return self.rule.warnings() if self.rule else []

    def next_after(self, instant: datetime) -> datetime | None:
        # In a burst, every job that shares this timetable asks the same question.
        if not self._asked or self._asked[0] != instant:
            due = self.rule.next_after(instant) if self.rule else None
            self._asked = instant, due if due and due <= self._end else None
        return self._asked[1]

    def after(self, instant: datetime) -> Iterator[datetime]:
        while due := self.next_after(instant):
            yield (instant := due)

    def last_in(self, first: datetime, last: datetime) -> datetime | None:
        last = min(last, self._end)
        return self.rule.last_between(first - INSTANT, last) if self.rule and first <= last else None

    def count_in(self, first: datetime, last: datetime) -> int:
        last = min(last, self._end)
        return self.rule.count_between(first - INSTANT, last) if self.rule and first <= last else 0


class Timetables:
    """Makes timetables for one decision: it reads the calendars once, and only if a schedule names one."""

    def __init__(self) -> None:
        self._made: dict[tuple[object, ...], Timetable] = {}

    @cached_property
    def calendars(self) -> dict[str, CalendarDefinition]:
        return calendars.stored()

    def of(self, timing: Timing) -> Timetable:
        key = (timing.schedule, timing.dialect, timing.timezone, timing.start_at, timing.end_at)
        if key not in self._made:
            self._made[key] = Timetable(self._rule(timing), timing.end_at and localise(timing.end_at, timing))
        return self._made[key]

    def _rule(self, timing: Timing) -> Rule | None:
        if not timing.schedule:
            return None
        arguments = (timing.schedule, timing.dialect, timing.timezone or "UTC", timing.start_at)
        if not referenced_names(timing.schedule):
            return _parse_cached(*arguments)
        return parse(*arguments, {name: calendars.as_named(days) for name, days in self.calendars.items()})


_parse_cached = lru_cache(maxsize=4096)(parse)
