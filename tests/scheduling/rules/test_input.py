"""Text as people paste and mistype it."""

import subprocess
import sys

import pytest

from scheduling.rules import RuleError, normalise, parse

from .support import at, following

AFTER = at("2027-01-01T00:00Z")


@pytest.mark.parametrize(
    "text",
    [
        "FREQ=MONTHLY ; BYDAY = -1 FRI ;",
        "0 9 * jan MON",
        "0 0 9 LW * ?",
        "hours = 4, 8",
        "every 2 h",
        "@daily",
    ],
)
@pytest.mark.parametrize(
    "paste",
    [
        str.swapcase,
        lambda text: f"  '{text}'\r\n",
        lambda text: f"\ufeff\u201c{text}\u201d",
        lambda text: f'"{text}" || `{text}`',
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.replace(" ", "\u200b\n\t"),
    ],
)
def test_paste_debris_makes_no_difference(text, paste):
    assert following(parse(paste(text)), AFTER, 5) == following(parse(text), AFTER, 5)


def test_normalise_gives_the_text_to_store():
    assert normalise(' "FREQ=DAILY;\r\n  BYHOUR=7\u00a0"\n') == "FREQ=DAILY; BYHOUR=7"


@pytest.mark.parametrize(
    ("text", "dialect", "same_as"),
    [
        ("5/15 * * * *", None, "5-59/15 * * * *"),
        ("0 0 * January monday-Friday", None, "0 0 * 1 1-5"),
        ("30 seconds", "cron", "every 30s"),
        ("1 second", None, "* * * * * *"),
        ("every hour", None, "@hourly"),
        ("90s", "Interval", "every 1m30s"),
        ("weekdays=7", None, "@weekly"),
        ("0 0 0 31W 4,5 ? 2027", None, "0 0 0 31 5 ? 2027"),
        ("0 0 0 L-30W 2,3 ? 2027", None, "0 0 0 1 3 ? 2027"),
    ],
)
def test_other_spellings(text, dialect, same_as):
    assert following(parse(text, dialect), AFTER, 9) == following(parse(same_as), AFTER, 9) != []


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("FREQ=DAILY; BYDAY=MON-FRI", "write MON,TUE,WED,THU,FRI"),
        ("FREQ=DAILY; BYDAY=TUE,MO", "'MO' in 'BYDAY=TUE,MO': expected MON to SUN"),
        ("FREQ=DAILY; BYDAY=MO", "Write MON."),
        ("FREQ=DAILY; BYHOUR=9-12", "write 9,10,11,12"),
        ("FREQ=DAILY; BYHOURS=9", "Did you mean BYHOUR?"),
        ("FREQ=DAYLY", "Did you mean DAILY?"),
        ("FREQ=DAILY\nBYHOUR=9", "a semicolon is missing before 'BYHOUR'"),
        ("FREQ=YEARLY; BYMONTH=NOV; BYDAY=4THU", "write FREQ=MONTHLY"),
        ("FREQ=WEEKLY; EXCLUDE=closed", "Add BYDAY"),
        ("FREQ=DAILY; EXCLUDE=clsed", "Did you mean closed?"),
        ("FREQ=DAILY; EXCLUDE=broken", "In the calendar 'broken': 'BYDAY=X'"),
        ("closed-2D", "can only be positive"),
        ("RRULE:FREQ=DAILY", "Leave out 'RRULE:'"),
        ("trunc(sysdate) + 1", "PL/SQL"),
        ("cron(0 9 ? * MON *)", "Write it as Quartz: '0 0 9 ? * MON *'"),
        ("0 9 * * ? *", "Write it as Quartz: '0 0 9 * * ? *'"),
        ("0 2 * * ?", "write '0 0 2 * * ?'"),
        ("0 22-2 * * *", "Write 22-23,0-2"),
        ("0 0 * * fri-mon", "Write 5-7,1."),
        ("0 0 * * mon-sun", "Write 1-7."),
        ("0 0 * * 1/2", "Write 1-6/2"),
        ("*/60 * * * *", "is 0 * * * *"),
        ("*/90 * * * *", "write an interval: 'every 90m'"),
        ("*/0 * * * *", "a step is a number from 1 to 59"),
        ("0 0 L * *", "the last day of the month is $"),
        ("0 0 * * 1#2", "belong to Quartz"),
        ("0 0 * * 0 /usr/bin/backup", "If it is a command, leave it out"),
        ("0 9 1 1 * 2030", "looks like a year"),
        ("@reboot", "no due time"),
        ("@dayly", "Did you mean @daily?"),
        ("0 0 9 * * MON 2030", "'0 0 9 ? * MON 2030'"),
        ("0 0 9 ? * MON-FRI/2", "Write 2-6/2"),
        ("0 0 9 ? * MONDAY", "Did you mean MON?"),
        ("0 0 9 1W,15W * ?", "must fill the field alone"),
        ("0 0 9 0W * ?", "expected 1 to 31"),
        ("0 0 9 L-31 * ?", "0 to 30"),
        ("0 0 9 1 1 ? 30", "expected 1970 to 2199"),
        ("0 9 * * * || 0 0 9 * * ?", "must share a dialect"),
        ("0 9 * * * ||", "is empty"),
        ("hour=4", "Did you mean hours?"),
        ("weekdays=0", "1 is Monday and 7 is Sunday"),
        ("hours=4; minutes=30", "more than one type"),
        ("every 2 months", "FREQ=MONTHLY"),
        ("every 1.5h", "whole numbers"),
        ("every 0s", "from one second"),
        ("every 5", "with units"),
    ],
)
def test_an_error_names_the_fault_and_the_fix(text, advice):
    with pytest.raises(RuleError) as refusal:
        parse(text, named={"closed": "FREQ=YEARLY", "broken": "FREQ=DAILY; BYDAY=X"})
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    "arguments",
    [{"text": None}, {"dialect": "crontab"}, {"start": "today"}, {"start": at("0001-01-01")}, {"tz": None}],
)
def test_a_bad_argument_is_a_rule_error(arguments):
    with pytest.raises(RuleError):
        parse(**{"text": "@daily", **arguments})


def test_the_engine_imports_neither_django_nor_celery():
    check = "import sys, scheduling.rules; sys.exit('django' in sys.modules or 'celery' in sys.modules)"

    subprocess.run([sys.executable, "-c", check], check=True)
