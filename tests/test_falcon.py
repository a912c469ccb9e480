from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
import time_machine
from django.core.management import call_command

from scheduling.models import Job
from scheduling.timetables import INSTANT, Timetables
from tests.rig.cluster import ROOT

ZONE = ZoneInfo("Europe/Berlin")
YEAR = datetime(2028, 1, 1, tzinfo=ZONE), datetime(2029, 1, 1, tzinfo=ZONE)
SPRING_CHANGE = datetime(2028, 3, 26, tzinfo=ZONE), datetime(2028, 3, 27, tzinfo=ZONE)


def is_scheduled(time):
    last_day = (time + timedelta(days=1)).day == 1
    return (f"{time:%H:%M}" == "09:30" and time.weekday() < 5) or (f"{time:%H:%M}" == "18:00" and last_day)


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("hook", "span", "minutes", "is_due"),
    [
        ("minute", SPRING_CHANGE, 1, lambda time: True),
        ("hour", YEAR, 60, lambda time: True),
        ("day", YEAR, 60, lambda time: time.hour == 0),
        ("week", YEAR, 60, lambda time: (time.weekday(), time.hour) == (0, 0)),
        ("month", YEAR, 60, lambda time: (time.day, time.hour) == (1, 0)),
        ("schedule", YEAR, 30, is_scheduled),
    ],
)
def test_each_hook_is_due_on_its_calendar_boundaries_and_only_then(settings, hook, span, minutes, is_due):
    settings.HOROLOG_TIME_ZONE = ZONE.key
    with time_machine.travel(datetime(2027, 6, 17, 13, 7, 41, tzinfo=UTC)):
        call_command("jobs", "apply", str(ROOT / "fixtures/falcon.toml"))
    begin, end = (time.astimezone(UTC) for time in span)
    step = timedelta(minutes=minutes)
    times = (begin + step * count for count in range((end - begin) // step))
    timetable = Timetables().of(Job.objects.get(name=f"falcon-{hook}").definition)
    due = takewhile(lambda time: time < end, timetable.after(begin - INSTANT))
    assert [time.astimezone(UTC) for time in due] == [time for time in times if is_due(time.astimezone(ZONE))]
