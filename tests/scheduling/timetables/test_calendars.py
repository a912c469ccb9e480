"""A country's calendar is refused if it would take days off for working days."""

from datetime import date

import pytest

from scheduling.definitions import CalendarDefinition, versions
from scheduling.errors import InvalidError
from scheduling.models import Calendar
from scheduling.timetables import calendars
from tests.scheduling.support import define, job

pytestmark = pytest.mark.usefixtures("clock")


@pytest.mark.parametrize(
    ("country", "subdivision", "holiday"), [("CH", "ZH", "0326"), ("CA", "ON", "0524"), ("AU", "NSW", "1227")]
)
def test_a_country_whose_main_holidays_are_regional_needs_a_subdivision(country, subdivision, holiday):
    with pytest.raises(InvalidError, match=f"subdivision: is needed for {country}.*{subdivision}"):
        define("calendars", "closed", country=country)
    define("calendars", "closed", country=country, subdivision=subdivision)
    assert job(schedule=f"FREQ=YEARLY; BYDATE={holiday},1229; EXCLUDE=closed").next_due_at.day == 29


@pytest.mark.parametrize("country", ["DE", "US", "FR"])
def test_a_country_whose_main_holidays_are_nationwide_needs_none(country):
    define("calendars", "closed", country=country)
    assert Calendar.objects.get().definition.country == country


def test_a_country_without_holidays_needs_dates_and_runs_out_with_them():
    with pytest.raises(InvalidError, match="no public holidays are known for UA"):
        define("calendars", "closed", country="UA")
    define("calendars", "closed", country="UA", dates=["2027-08-24"])
    assert "no date after 2027" in calendars.shortcoming(Calendar.objects.get().definition, date(2028, 1, 1))


def test_a_stored_calendar_without_a_subdivision_keeps_its_days_and_its_file_still_applies():
    Calendar.objects.create(name="closed", keys=versions.dump(CalendarDefinition(country="CH")))
    define("calendars", "closed", country="CH")
    assert job(schedule="FREQ=YEARLY; BYDATE=0326,1229; EXCLUDE=closed").next_due_at.day == 26


@pytest.mark.parametrize(
    "schedule", ["FREQ=YEARLY; BYDATE=0301,0601,0901,1201; PERIODS=4", "FREQ=WEEKLY; INTERVAL=2; BYDAY=FRI"]
)
def test_a_calendar_that_counts_its_periods_needs_a_start(schedule):
    with pytest.raises(InvalidError, match="start_at: is needed with INTERVAL or PERIODS"):
        define("calendars", "fiscal", schedule=schedule)
    define("calendars", "fiscal", schedule=schedule, start_at="2027-03-01 00:00")
    assert Calendar.objects.get().definition.schedule == schedule
