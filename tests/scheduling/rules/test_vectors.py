"""Cases from Oracle's documentation, Quartz 2.3.2, cronsim and croniter, or derived from their rules."""

import json
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from scheduling.rules import RuleError, parse

from .support import following

VECTORS = Path(__file__).parents[2] / "data" / "vectors"
CASES = [
    json.loads(line) for path in sorted(VECTORS.glob("*.jsonl")) for line in path.read_bytes().splitlines()
]


def cases(*, errors):
    return [pytest.param(case, id=case["id"]) for case in CASES if ("error" in case) == errors]


def rule_of(case, dialect):
    start = datetime.fromisoformat(case["start"]) if "start" in case else None
    return parse(case["expr"], dialect, case["tz"], start, case.get("named"))


def test_no_vector_is_missing():
    assert len(CASES) == 894


@pytest.mark.parametrize("case", cases(errors=False))
def test_gives_the_listed_times(case):
    rule = rule_of(case, case["dialect"])
    after = datetime.fromisoformat(case["after"]).replace(tzinfo=ZoneInfo(case["tz"]))
    ends = case.get("ends") or (case["dialect"] != "calendar" and len(case["next"]) < 6)

    times = following(rule, after, len(case["next"]) + bool(ends))

    assert [time.isoformat() for time in times] == case["next"]
    if times:
        assert rule.count_between(after, times[-1]) == len(times)
        assert rule.last_between(after, times[-1]) == times[-1]
    assert rule_of(case, None).dialect == case["dialect"]
    assert rule.describe()
    assert all(rule.warnings())


@pytest.mark.parametrize("case", cases(errors=True))
def test_refuses(case):
    with pytest.raises(RuleError):
        rule_of(case, case["dialect"])
