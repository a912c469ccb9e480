"""Zones, starts and clock changes."""

from datetime import UTC, timedelta
from zoneinfo import ZoneInfo

import pytest
from dateutil.tz import gettz

from scheduling.rules import RuleError, parse, parse_zone

from .support import at, following, shown

BERLIN = "Europe/Berlin"
AT_0230 = ["30 2 * * *", "0 30 2 * * ?", "FREQ=DAILY; BYHOUR=2; BYMINUTE=30"]


@pytest.mark.parametrize("zone", [BERLIN, "America/Los_Angeles", "Asia/Kolkata"])
def test_jobs_for_all_24_hours_each_fire_twice_in_two_days(zone):
    after = at("2027-06-01T00:10Z")
    for hour in range(24):
        for text in (f"0 {hour} * * *", f"0 0 {hour} * * ?", f"hours={hour}", f"FREQ=DAILY; BYHOUR={hour}"):
            rule = parse(text, tz=zone)
            assert rule.count_between(after, after + timedelta(days=2)) == 2
            assert [time.astimezone(ZoneInfo(zone)).hour for time in following(rule, after, 2)] == [
                hour,
                hour,
            ]


@pytest.mark.parametrize("text", ["0 9 * * *", "0 0 9 * * ?", "hours=9", "FREQ=DAILY; BYHOUR=9"])
def test_nine_stays_nine_while_only_new_york_has_changed_its_clocks(text):
    after = at("2027-03-13T00:00Z")
    berlin, new_york = (following(parse(text, tz=zone), after, 16) for zone in (BERLIN, "America/New_York"))

    assert {time.hour for time in berlin + new_york} == {9}
    assert [(b - a) / timedelta(hours=1) for a, b in zip(berlin, new_york, strict=True)] == [6, *[5] * 14, 6]


@pytest.mark.parametrize("text", ["*/30 * * * *", "minutes=0,30", "every 30m", "FREQ=MINUTELY; INTERVAL=30"])
def test_a_half_hourly_job_fires_in_both_passes_of_a_repeated_hour(text):
    times = shown(parse(text, tz=BERLIN), "2027-10-31T01:45+02:00", 5)

    assert [time[11:16] + time[19:] for time in times] == [
        *("02:00+02:00", "02:30+02:00", "02:00+01:00", "02:30+01:00", "03:00+01:00")
    ]


@pytest.mark.parametrize("text", AT_0230)
def test_a_daily_job_fires_once_in_a_repeated_hour(text):
    rule = parse(text, tz=BERLIN)

    assert shown(rule, "2027-10-31T00:00+02:00", 2) == [
        "2027-10-31T02:30:00+02:00",
        "2027-11-01T02:30:00+01:00",
    ]
    assert shown(rule, "2027-10-31T02:10+01:00", 1) == ["2027-11-01T02:30:00+01:00"]


@pytest.mark.parametrize("text", AT_0230)
def test_a_daily_job_in_a_gap_fires_once_at_its_end(text):
    rule = parse(text, tz=BERLIN)

    assert shown(rule, "2027-03-28T00:00+01:00", 2) == [
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]


def test_results_in_a_repeated_hour_compare_and_subtract_as_instants():
    first, second = following(parse("30 * * * *", tz=BERLIN), at("2027-10-31T02:00+02:00"), 2)

    assert first.time() == second.time()
    assert second - first == timedelta(hours=1)


@pytest.mark.parametrize("zone", [None, ZoneInfo("America/Santiago")])
def test_a_start_at_a_missing_midnight_does_not_move_later_days(zone):
    rule = parse("FREQ=DAILY", tz="America/Santiago", start=at("2025-09-07T00:00").replace(tzinfo=zone))

    assert shown(rule, "2025-09-01T00:00Z", 2) == ["2025-09-07T01:00:00-03:00", "2025-09-08T00:00:00-03:00"]


def test_a_start_in_another_zone_supplies_the_local_time():
    rule = parse("FREQ=DAILY", tz=BERLIN, start=at("2027-01-01T23:30:00.7Z"))

    assert shown(rule, "2026-01-01T00:00Z", 1) == ["2027-01-02T00:30:00+01:00"]


@pytest.mark.parametrize("text", ["0 * * * *", "0 0 * * * ?", "minutes=0", "every 1h", "FREQ=HOURLY"])
def test_nothing_before_the_start_is_due(text):
    start, long_ago = at("2027-01-01T12:00Z"), at("2020-01-01T00:00Z")
    rule = parse(text, start=start)

    assert rule.next_after(long_ago) == start
    assert rule.count_between(long_ago, start) == 1
    assert rule.last_between(long_ago, start - timedelta(microseconds=1)) is None


def test_without_a_start_the_grid_hangs_on_the_anchor_and_has_no_beginning():
    assert shown(parse("every 1w", tz=BERLIN), "2000-12-20T00:00Z", 2) == [
        *("2000-12-25T00:00:00+01:00", "2001-01-01T00:00:00+01:00")
    ]


def test_a_year_of_every_second_is_counted_across_both_changes():
    rule = parse("* * * * * * || */2 * * * * *", tz=BERLIN)
    after, until = at("2027-01-01T00:00:00.5Z"), at("2028-01-01T00:00:00.5Z")

    assert rule.count_between(after, until) == 365 * 86400
    assert rule.last_between(after, until) == at("2028-01-01T00:00Z")
    assert rule.count_between(until, after) == 0


@pytest.mark.parametrize(
    ("value", "hours"), [(8, 8), ("8", 8), ("-10", -10), ("+05:30", 5.5), ("-0330", -3.5), (" utc ", 0)]
)
def test_a_fixed_offset_is_east_of_utc(value, hours):
    assert parse_zone(value).utcoffset(None) == timedelta(hours=hours)
    assert parse("0 10 * * *", tz=value).next_after(at("2027-07-01T00:00Z")).utcoffset() == timedelta(
        hours=hours
    )


@pytest.mark.parametrize("zone", ["europe/berlin", ZoneInfo(BERLIN), gettz(BERLIN)])
def test_a_zone_is_a_name_in_any_case_or_any_tzinfo(zone):
    assert shown(parse("30 2 * * *", tz=zone), "2027-03-28T00:00Z", 1) == ["2027-03-28T03:00:00+02:00"]


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("Europe/Berln", "Did you mean Europe/Berlin?"),
        ("New York", "Did you mean America/New_York?"),
        ("GMT+8", "Did you mean '+8'?"),
        ("15", "between -12 and +14"),
        (-99, "between -12 and +14"),
        *((name, "Unknown time zone") for name in ("", "Europe", "localtime", "../UTC")),
    ],
)
def test_a_bad_zone_is_refused_with_advice(value, advice):
    with pytest.raises(RuleError) as refusal:
        parse_zone(value)
    assert advice in str(refusal.value)


def test_a_naive_instant_is_refused():
    rule = parse("@daily", tz=UTC)
    with pytest.raises(RuleError, match="time zone"):
        rule.next_after(at("2027-01-01T00:00"))
