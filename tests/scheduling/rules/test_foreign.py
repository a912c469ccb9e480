"""Schedules and zones as other systems write them."""

import pytest

from scheduling.rules import RuleError, parse, parse_zone


def refusal(*arguments, **keywords):
    with pytest.raises(RuleError) as raised:
        parse(*arguments, **keywords)
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "language", "equivalent"),
    [
        ("SYSDATE+1/24", "Oracle", "FREQ=HOURLY"),
        ("sysdate + 30/(24*60)", "Oracle", "FREQ=MINUTELY; INTERVAL=30"),
        ("SYSTIMESTAMP + INTERVAL '2' DAY", "Oracle", "FREQ=DAILY; INTERVAL=2"),
        ("TRUNC(SYSDATE) + 1 + 3.5/24", "Oracle", "FREQ=DAILY; BYHOUR=3; BYMINUTE=30"),
        (
            "NEXT_DAY(TRUNC(SYSDATE), 'MONDAY') + 9/24",
            "Oracle",
            "FREQ=WEEKLY; BYDAY=MON; BYHOUR=9; BYMINUTE=0",
        ),
        ("TRUNC(SYSDATE) + 7", "Oracle", None),
        ("SYSDATE + 1/0", "Oracle", None),
        ("rate(5 minutes)", "AWS", "every 5m"),
        ("at(2030-06-01T09:30:00)", "AWS", "0 30 9 1 6 ? 2030"),
        ("CRON_TZ=Europe/Berlin 0 3 * * *", "zone Europe/Berlin in timezone", "0 3 * * *"),
        ("Mon..Fri 09:00", "systemd", "FREQ=DAILY; BYDAY=MON,TUE,WED,THU,FRI; BYHOUR=9; BYMINUTE=0"),
        ("OnCalendar=*:0/20", "systemd", "FREQ=HOURLY; BYMINUTE=0,20,40"),
        ("*-02~01 04:00:00", "systemd", "FREQ=DAILY; BYMONTH=2; BYMONTHDAY=-1; BYHOUR=4; BYMINUTE=0"),
        ("weekly", "systemd", "0 0 * * mon"),
        ("OnUnitActiveSec=15min", "systemd", "every 15min"),
        ("2030-*-* 25:00", "systemd", None),
        ("crontab(minute=0, hour=3)", "Celery", "0 3 * * *"),
        ("crontab(30, '*/2', 'mon,fri')", "Celery", "30 */2 * * mon,fri"),
        ("crontab(0, 0, day_of_month=13, day_of_week=5)", "Celery", None),
        ("timedelta(hours=1, minutes=30)", "Celery", "every 90m"),
        ("H 4 * * *", "Jenkins picks: pick a minute", "0 4 * * *"),
        ("H/15 H(9-16) * * 1-5", "Jenkins", "*/15 9 * * 1-5"),
        ("PT10M", "ISO 8601", "every 10m"),
    ],
)
def test_another_language_is_named_with_its_equivalent_if_it_has_one(text, language, equivalent):
    message = refusal(text)
    assert language in message
    assert (f"Write {equivalent!r}." if equivalent else "Write it as cron") in message


def test_a_calendar_may_have_a_name_that_systemd_knows():
    assert parse("weekly", named={"weekly": "FREQ=WEEKLY"}).dialect == "calendar"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Pacific Standard Time", "America/Los_Angeles"),
        ("india standard time", "Asia/Kolkata"),
        ("Eastern Time", "America/New_York"),
        ("America/Los_Angelos", "America/Los_Angeles"),
        ("Europe/Tokyo", "Asia/Tokyo"),
        ("UTC +05:30", "'+05:30'"),
        *((text, None) for text in ("IST", "CEST", "PST", "Europe/Bern", "Asia/Beijing", "Etc/GMT+15")),
    ],
)
def test_an_unknown_zone_gets_a_right_suggestion_or_none(text, meant):
    assert refusal("0 9 * * *", tz=text).partition(" Did you mean ")[2] == (f"{meant}?" if meant else "")
    assert not meant or parse_zone(meant.strip("'"))


@pytest.mark.parametrize(
    ("text", "zone", "warning"),
    [
        ("every 1M", "UTC", "a month in systemd"),
        ("0 9 * * *", "EST", "no summer time"),
        ("0 9 * * *", "Etc/GMT+8", "8 hours west of UTC"),
    ],
)
def test_what_reads_otherwise_elsewhere_gets_a_warning(text, zone, warning):
    [found] = parse(text, tz=zone).warnings()
    assert warning in found


def test_half_past_chosen_hours_gets_no_warning():
    assert parse("FREQ=HOURLY;BYHOUR=3,9,15;BYMINUTE=30").warnings() == []
