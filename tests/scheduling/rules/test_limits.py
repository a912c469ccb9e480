"""The stated limits, and the ends of time."""

from datetime import UTC, date, datetime, timedelta

import pytest

from scheduling.rules import Days, Named, RuleError, parse

from .support import at, dates

START = at("2025-01-01T00:00")


def chain(depth, link):
    return {f"c{n}": link.format(f"c{n + 1}") for n in range(depth - 1)} | {f"c{depth - 1}": "FREQ=DAILY"}


@pytest.mark.parametrize(
    ("text", "named", "reason"),
    [
        ("0," * 5000 + "0 * * * *", {}, "at most 10,000"),
        ("c", {"c": "FREQ=DAILY" + " " * 10_000}, "at most 10,000"),
        (" || ".join(["@daily"] * 51), {}, "at most 50"),
        ("c0", chain(11, "{}"), "nested 10 deep"),
        ("c0", chain(9, "{0},{0}+1D,{0}+2D"), "too complex"),
        ("c0", chain(7, "FREQ={}"), "too complex"),
        ("FREQ=DAILY; EXCLUDE=a", {"a": "b", "b": "FREQ=a"}, "cycle: a -> b -> a"),
        ("FREQ=a; INTERVAL=2", {"a": Named("FREQ=DAILY", at("1900-01-01"))}, "within 100 years"),
        ("FREQ=DAILY; BYHOUR=" + "9" * 5000, {}, "0 to 23"),
        ("every " + "9" * 5000 + "s", {}, "not an interval"),
        ("every 36601d", {}, "36,600 days"),
        ("FREQ=SECONDLY; INTERVAL=2; BYSECOND=1", {}, "never fires"),
        ("FREQ=DAILY; EXCLUDE=c0", chain(1, ""), "never fires"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_past_a_limit_the_refusal_is_short_and_says_which(text, named, reason):
    with pytest.raises(RuleError, match=reason) as refusal:
        parse(text, start=START, named=named)
    assert len(str(refusal.value)) < 300


def test_schedules_at_the_limits_are_taken():
    days = [date(2025, 1, 2) + timedelta(3 * n) for n in range(1100)]
    listed = parse("FREQ=YEARLY; BYDATE=" + ",".join(f"{day:%Y%m%d}" for day in days), start=START)
    joined = parse(" || ".join(f"FREQ=DAILY; BYMINUTE={minute}" for minute in range(50)), start=START)

    assert dates(listed, "2025-01-01T00:00Z", 2000) == [day.isoformat() for day in days]
    assert joined.count_between(at("2025-01-01T12:00Z"), at("2025-01-02T12:00Z")) == 50
    assert dates(parse("c0", named=chain(10, "{}")), "2025-01-01T00:00Z", 1) == ["2025-01-02"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FREQ=YEARLY; BYDATE=0229; BYDAY=MON", ["2044-02-29", "2072-02-29", "2112-02-29"]),
        ("FREQ=YEARLY; INTERVAL=3000", ["5025-01-01", "8025-01-01"]),
        ("0 0 0 1 1 ? 2199", ["2199-01-01"]),
        ("0 0 30 2 *", []),
    ],
)
def test_due_times_may_lie_far_apart(text, expected):
    assert dates(parse(text, start=START), "2025-06-01T00:00Z", 3) == expected


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Los_Angeles", "-12"])
@pytest.mark.parametrize("text", ["30 2 * * *", "every 7h", "FREQ=YEARLY; BYWEEKNO=1; BYSETPOS=-1"])
def test_the_ends_of_time_raise_nothing(text, zone):
    rule = parse(text, tz=zone)
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)

    assert rule.next_after(first).year == 1
    assert rule.next_after(last) is None
    assert rule.last_between(first, last).year == 9999
    assert rule.excluded_by(first) is rule.excluded_by(last) is None


def test_a_named_frequency_looks_at_no_year_between_an_old_start_and_today():
    asked = set()
    terms = Days(lambda year: asked.add(year) or [date(year, 3, 1), date(year, 9, 1)])
    rule = parse("FREQ=terms; BYDAY=1MON", start=at("1950-01-01"), named={"terms": terms})

    assert dates(rule, "2027-01-01T00:00Z", 1) == ["2027-03-01"]
    assert not asked & set(range(1955, 2020))
