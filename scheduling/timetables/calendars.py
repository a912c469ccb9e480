"""Turns stored calendars into the named sets of days that the rule engine takes."""

from collections.abc import Iterable, Mapping
from datetime import date
from functools import cache

from scheduling.definitions import CalendarDefinition
from scheduling.definitions.base import FieldError
from scheduling.errors import suggestion
from scheduling.models import Calendar
from scheduling.rules import Days, Named, referenced_names


def stored() -> dict[str, CalendarDefinition]:
    """The calendars that can be read, by name. A schedule that names another one cannot be used."""
    return {row.name: row.definition for row in Calendar.objects.all() if not row.definition.problem}


def as_named(calendar: CalendarDefinition) -> Named | Days:
    if calendar.schedule:
        return Named(calendar.schedule, calendar.start_at)

    def in_year(year: int) -> Iterable[date]:
        listed = {day for day in calendar.dates if day.year == year}
        return (
            listed | _holidays(calendar.country, calendar.subdivision, year) if calendar.country else listed
        )

    return Days(in_year, None if calendar.country else max(calendar.dates).year)


def used_by(schedule: str | None, calendars: Mapping[str, CalendarDefinition]) -> set[str]:
    """The calendars on which a schedule depends, also through other calendars."""
    used: set[str] = set()
    texts = [schedule]
    while texts:
        names = (referenced_names(texts.pop() or "") & calendars.keys()) - used
        used |= names
        texts += [calendars[name].schedule for name in names]
    return used


def last_known_year(calendar: CalendarDefinition) -> int | None:
    """Until when its country's holidays are known. Refuses an unknown country or subdivision."""
    if not calendar.country:
        return None
    import holidays  # slow to import, and most processes never need it

    try:
        return holidays.country_holidays(calendar.country, subdiv=calendar.subdivision).end_year
    except NotImplementedError:
        regions = holidays.list_supported_countries()
        if calendar.country not in regions:
            message = f"{calendar.country!r} is not a known country. Write its ISO code, such as DE or US."
            raise FieldError("country", message) from None
        known = regions[calendar.country]
        hint = suggestion(str(calendar.subdivision).upper(), known) or f" Known: {', '.join(known)}."
        raise FieldError(
            "subdivision", f"{calendar.subdivision!r} is not in {calendar.country}.{hint}"
        ) from None


@cache
def _holidays(country: str, subdivision: str | None, year: int) -> frozenset[date]:
    import holidays

    return frozenset(holidays.country_holidays(country, subdiv=subdivision, years=year))
