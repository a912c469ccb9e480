"""Descriptions and warnings."""

import pytest

from scheduling.rules import parse

from .support import at

NAMED = {"closed": "FREQ=YEARLY; BYDATE=0101", "fiscal": "FREQ=MONTHLY; BYMONTH=3,9; BYMONTHDAY=1; PERIODS=2"}

DESCRIPTIONS = {
    "0 7,15 * * 1-5": "at 07:00 and 15:00, Monday to Friday",
    "0 0 7,15 ? * MON-FRI": "at 07:00 and 15:00, Monday to Friday",
    "FREQ=DAILY; BYDAY=MON,TUE,WED,THU,FRI; BYTIME=070000,150000": "at 07:00 and 15:00, Monday to Friday",
    "*/15 9-17 * * *": "every 15 minutes, from 09:00 to 17:59, every day",
    "30 8-18 * * *": "hourly at 08:30 to 18:30, every day",
    "*/10 * * * * *": "every 10 seconds",
    "0 0 13 * 5": "at 00:00, on the 13th day of the month and also on Friday",
    "0 0 1-7 * */7": "at 00:00, on the 1st to 7th day of the month, but only on Sunday",
    "0 0 9 15W 1 ? 2030/2": (
        "at 09:00, on the weekday nearest to the 15th day of the month, in January, "
        "in 2030, 2032, 2034 and so on to 2198"
    ),
    "hours=4,8 || weekdays=1,5": "at 04:00 and 08:00, every day; and at 00:00, on Monday and Friday",
    "yeardays=60": "at 00:00, on the 60th day of the year",
    "every 120m": "every 2 hours, counted from 14:23:47 on 15 January 2027",
    "FREQ=DAILY; BYHOUR=7": "at 07:23:47, every day",
    "FREQ=YEARLY": "at 14:23:47, on the 15th day of the month, in January",
    "FREQ=WEEKLY; INTERVAL=2": "at 14:23:47, on Friday, every 2nd week counted from 15 January 2027",
    "FREQ=HOURLY; INTERVAL=3": (
        "every 3 hours counted from 14:23:47 on 15 January 2027, at minute 23, at second 47"
    ),
    "FREQ=DAILY; EXCLUDE=closed+1D": "at 14:23:47, every day, except on the days of closed plus 1 day",
    "FREQ=MONTHLY; INCLUDE=closed": "at 14:23:47, on the days of closed",
    "FREQ=fiscal; BYPERIOD=2": "at 14:23:47, on the first day of each period of fiscal, in period 2",
    "FREQ=YEARLY; BYWEEKNO=2": "at 14:23:47, every day in the 2nd ISO week of the year",
    "closed, fiscal": "at the times of closed and fiscal",
}


def warnings_of(text, tz="UTC"):
    return parse(text, tz=tz, start=at("2027-01-31T00:00")).warnings()


@pytest.mark.parametrize("text", DESCRIPTIONS)
def test_a_rule_says_itself_with_what_it_inherits(text):
    assert parse(text, start=at("2027-01-15T14:23:47"), named=NAMED).describe() == DESCRIPTIONS[text]


@pytest.mark.parametrize(
    "text", ["0 0 31 * *", "0 0 0 31 * ?", "monthdays=31", "FREQ=MONTHLY; BYMONTHDAY=31", "FREQ=MONTHLY"]
)
def test_day_31_warns_that_it_skips_months(text):
    (warning,) = warnings_of(text)

    assert "Skips short months" in warning
    assert "February, April, June, September and November" in warning


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FREQ=HOURLY; BYMINUTE=30", "not every 30 minutes. For that, write BYMINUTE=0,30."),
        ("FREQ=MINUTELY; BYMINUTE=30", "once an hour"),
        ("FREQ=DAILY; BYHOUR= - 2", "There, write: FREQ=DAILY; BYHOUR=22"),
        ("FREQ=DAILY; INTERVAL=2, BYHOUR=10,14", "There, write: FREQ=DAILY; INTERVAL=2; BYHOUR=10,14"),
        ("FREQ=MINUTELY; INTERVAL=1440", "portable to Oracle"),
        ("FREQ=MONTHLY; BYDAY=5FRI", "five Fridays"),
        ("FREQ=YEARLY; BYMONTHDAY=1", "runs in every month"),
        ("FREQ=YEARLY; BYWEEKNO=53", "53 weeks"),
        ("yeardays=366", "leap year"),
        ("*/45 * * * *", "not every 45 minutes"),
        ("30 0 10 * * *", "seconds first"),
        ("30 4 1,15 * 5", "either of them is enough"),
        ("0 0 9 ? * 2", "2 means Monday"),
        (
            "30 2 * * *",
            "02:30 does not exist on the day when clocks go forward in Europe/Berlin; it runs at 03:00",
        ),
        ("30 2 * * *", "02:30 happens twice on the day when clocks go back in Europe/Berlin; it runs once"),
        ("*/20 2 * * *", "it runs both times"),
        ("every 24h", "move at each clock change"),
        ("FREQ=HOURLY; INTERVAL=2; BYHOUR=8", "silent for a season"),
    ],
)
def test_a_surprise_is_listed(text, expected):
    assert any(expected in warning for warning in warnings_of(text, "Europe/Berlin"))


def test_minutes_and_seconds_taken_from_the_start_are_pointed_out():
    (warning,) = parse("FREQ=DAILY; BYHOUR=7", start=at("2027-01-15T14:23:47")).warnings()

    assert "minute 23 and second 47" in warning


@pytest.mark.parametrize(
    "text",
    [
        "0 9 * * *",
        "*/30 * * * *",
        "30 2 * * 1-5",
        "0 0 31 1,3 *",
        "0 0 9 L * ?",
        "every 90s",
        "FREQ=DAILY; BYHOUR=7",
    ],
)
def test_an_ordinary_schedule_has_no_warning(text):
    assert warnings_of(text, "Europe/Berlin") == []
