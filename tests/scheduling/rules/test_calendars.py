"""Calendar strings that name other calendars."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

import holidays
import pytest

from scheduling.rules import Days, Named, RuleError, parse, referenced_names

from .support import at, dates, shown

START = at("2024-01-01T00:00")
LAST_BUSINESS_DAY = "FREQ=MONTHLY; BYDAY=MON,TUE,WED,THU,FRI; EXCLUDE=closed; BYSETPOS=-1; BYHOUR=18"
QUARTERS = "FREQ=YEARLY; BYDATE=0301,0601,0901,1201; PERIODS=4"
CLOSED = Days(lambda year: holidays.country_holidays("DE", subdiv="BE", years=year))
PAYDAYS = Days(lambda year: [date(2024, 1, 10), date(2024, 2, 10), date(2024, 3, 10)], last_year=2024)


def rule_of(text, **named):
    return parse(text, tz="Europe/Berlin", start=START, named={"Closed": CLOSED, "paydays": PAYDAYS, **named})


def test_the_last_business_day_of_march_2024_in_berlin_is_before_good_friday():
    assert shown(rule_of(LAST_BUSINESS_DAY), "2024-03-01T00:00Z", 1) == ["2024-03-28T18:00:00+01:00"]


def test_the_last_tuesday_of_every_second_month_is_the_same_in_quartz():
    expected = dates(rule_of("0 0 0 ? 1/2 3L"), "2024-01-01T00:00Z", 30)

    assert expected[:2] == ["2024-01-30", "2024-03-26"]
    assert dates(rule_of("FREQ=MONTHLY; INTERVAL=2; BYDAY=-1TUE"), "2024-01-01T00:00Z", 30) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("paydays", ["2024-01-10", "2024-02-10", "2024-03-10"]),
        ("paydays+1W; EXCLUDE=paydays+38D", ["2024-01-17", "2024-03-17"]),
        ("FREQ=MONTHLY; INTERVAL=2; INCLUDE=paydays", ["2024-01-10", "2024-03-10"]),
        ("FREQ=DAILY; BYDAY=SAT,SUN; INTERSECT=paydays", ["2024-02-10", "2024-03-10"]),
        ("FREQ=paydays; BYDAY=-1FRI", ["2024-02-09", "2024-03-08"]),
    ],
)
def test_listed_days_stand_wherever_a_name_may_and_then_run_out(text, expected):
    assert dates(rule_of(text), "2024-01-01T00:00Z", 9) == expected


def test_no_year_after_the_last_is_asked_for():
    asked = []
    days = Days(lambda year: asked.append(year) or [date(year, 5, 1)], last_year=2025)

    assert dates(rule_of("days", days=days), "2024-01-01T00:00Z", 9) == ["2024-05-01", "2025-05-01"]
    assert max(asked) == 2025


def test_a_calendar_that_cannot_list_its_days_is_named():
    with pytest.raises(RuleError, match="'nowhere' cannot list its days"):
        rule_of("nowhere", nowhere=Days(lambda year: holidays.country_holidays("XX", years=year)))


def test_members_keep_their_own_times_and_an_offset_keeps_the_wall_clock():
    rule = rule_of(
        "a+1W, b", a="FREQ=YEARLY; BYDATE=0325; BYHOUR=9", b="FREQ=YEARLY; BYDATE=0401; BYHOUR=7,9"
    )

    assert shown(rule, "2024-01-01T00:00Z", 3)[:2] == [
        "2024-04-01T07:00:00+02:00",
        "2024-04-01T09:00:00+02:00",
    ]
    assert rule.count_between(at("2024-01-01T00:00Z"), at("2025-01-01T00:00Z")) == 2


def test_an_offset_moves_positions_and_grids_with_their_days():
    ranked = rule_of("a+2D", a="FREQ=MONTHLY; BYDAY=MON; BYHOUR=9,17; BYSETPOS=2,3")
    grid = rule_of("a+1D", a="FREQ=HOURLY; INTERVAL=5; BYMONTHDAY=1")

    assert shown(ranked, "2024-01-01T00:00Z", 2) == ["2024-01-03T17:00:00+01:00", "2024-01-10T09:00:00+01:00"]
    assert shown(grid, "2024-01-01T00:00Z", 2) == ["2024-01-02T00:00:00+01:00", "2024-01-02T05:00:00+01:00"]


def test_a_calendar_with_its_own_start_counts_from_it_and_has_nothing_before():
    sprint = Named("FREQ=WEEKLY; INTERVAL=2; BYHOUR=8,10", at("2024-02-07T09:00"))

    assert shown(rule_of("sprint", sprint=sprint), "2024-01-01T00:00Z", 2) == [
        *("2024-02-07T10:00:00+01:00", "2024-02-21T08:00:00+01:00")
    ]


@pytest.mark.parametrize("start", ["2024-01-01T00:00", "2024-05-15T00:00"])
def test_periods_are_numbered_from_the_calendar_whatever_the_job_starts(start):
    named = {"fiscal": Named(QUARTERS, at("2003-06-01T00:00"))}
    rule = parse("FREQ=fiscal; BYPERIOD=2", start=at(start), named=named)

    assert dates(rule, "2024-01-01T00:00Z", 2) == ["2024-09-01", "2025-09-01"]
    assert rule.warnings() == []


def test_a_borrowed_start_does_not_cut_off_the_period_that_holds_it():
    rule = rule_of("FREQ=fiscal; BYDAY=-1WED; BYPERIOD=1,4", fiscal=QUARTERS)

    assert dates(rule, "2024-01-01T00:00Z", 3) == ["2024-02-28", "2024-05-29", "2025-02-26"]
    assert "no start of its own" in rule.warnings()[0]


@pytest.mark.parametrize(
    ("text", "instant", "name"),
    [
        ("FREQ=DAILY; EXCLUDE=paydays,closed", "2024-04-30T22:30Z", "closed"),
        ("FREQ=DAILY; EXCLUDE=paydays,closed", "2024-04-30T21:30Z", None),
        ("FREQ=DAILY; BYDAY=MON; EXCLUDE=closed", "2024-05-01T12:00Z", None),
        ("FREQ=HOURLY; INTERSECT=paydays", "2024-01-11T12:00Z", "paydays"),
        ("FREQ=DAILY; EXCLUDE=closed || FREQ=WEEKLY; BYDAY=WED", "2024-05-01T12:00Z", None),
        ("workdays+1D", "2024-05-02T12:00Z", "closed"),
        (LAST_BUSINESS_DAY, "2024-03-29T12:00Z", "closed"),
        (LAST_BUSINESS_DAY, "2024-05-01T12:00Z", None),
        ("0 0 * * 1", "2024-05-01T12:00Z", None),
    ],
)
def test_a_calendar_is_blamed_only_for_a_local_day_that_it_removed(text, instant, name):
    assert rule_of(text, workdays="FREQ=DAILY; EXCLUDE=closed").excluded_by(at(instant)) == name


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            "FREQ=Fiscal; INCLUDE=A+1D; EXCLUDE=de-be, hr.days; INTERSECT=c",
            {"fiscal", "a", "de-be", "hr.days", "c"},
        ),
        ("'a, b+2W' || FREQ=DAILY; EXCLUDE=c", {"a", "b", "c"}),
        *((text, set()) for text in ("FREQ=DAILY", "0 0 * * mon", "every day", "hours=4", "", "a; BYDAY=")),
    ],
)
def test_referenced_names(text, names):
    assert referenced_names(text) == names


def test_threads_that_share_a_rule_get_the_same_answers():
    shared, alone = rule_of(LAST_BUSINESS_DAY), rule_of(LAST_BUSINESS_DAY)
    instants = [at(f"{year}-{month:02}-01T00:00Z") for year in range(2024, 2044) for month in range(1, 13)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(shared.next_after, instants)) == list(map(alone.next_after, instants))
