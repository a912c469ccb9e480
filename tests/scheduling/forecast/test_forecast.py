"""`forecast` and `runs stats`. tests/workers/test_operating.py compares a forecast with real workers."""

import json
from collections import deque

import pytest
from django.core.management import CommandError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling import forecast, nodes
from scheduling.models import Node, Run, revision
from tests.scheduling.forecast.support import take
from tests.scheduling.support import user

HOUR, DAY = 3600, 86_400
NIGHT = """
classes.heavy.max_processes = 1
jobs.orders = { schedule = "0 1 * * *", shell = "true", process_class = "heavy" }
jobs.stock = { schedule = "0 1 * * *", shell = "true", process_class = "heavy" }
jobs.report = { after = ["orders", "stock"], shell = "true", finish_by = "07:00" }
"""


def expected(stage):
    rows = json.loads(stage.call("forecast", "--json"))
    return [(row["job"], row["starts_at"][11:16], row["ends_at"][11:16], row["in_time"]) for row in rows]


@pytest.mark.parametrize(("hours", "ends", "in_time"), [(2, "06:00", True), (4, "08:00", False)])
def test_it_says_what_queues_and_whether_the_deadline_is_kept(stage, hours, ends, in_time):
    stage.apply(NIGHT)
    for name, taken in (("orders", 1), ("stock", 2), ("report", hours)):
        take(stage, name, taken * HOUR, -DAY)
    before = list(Run.objects.values())

    assert expected(stage) == [
        ("orders", "01:00", "02:00", None),
        ("stock", "02:00", "04:00", None),
        ("report", "04:00", ends, in_time),
    ]
    assert list(Run.objects.values()) == before


def test_it_says_where_it_has_no_duration_and_promises_no_deadline_then(quick_stage):
    quick_stage.apply(NIGHT)
    take(quick_stage, "report", HOUR, -DAY)
    found = forecast.between(None, None, None)
    assert "No duration is known of orders, stock, which are taken to need no time." in found.notes
    assert [(run.job, run.in_time) for run in found.runs if run.finish_by] == [("report", None)]


def test_it_reckons_with_the_workers_and_with_planned_maintenance(quick_stage):
    stage = quick_stage
    stage.apply("".join(f'jobs.{name} = {{ schedule = "0 1 * * *", shell = "true" }}\n' for name in "abc"))
    for name in "abc":
        take(stage, name, HOUR, -DAY)
    nodes.report(Node.Role.WORKER, "worker@alpha", ["default"], 2)
    stage.call("maintenance", "begin", "--at", "2027-03-01 00:30", "--until", "2027-03-01 02:00")
    assert [start for _, start, *_ in expected(stage)] == ["02:00", "02:00", "03:00"]


def test_other_owners_runs_make_a_user_wait_and_stay_unnamed(quick_stage):
    bob = user("bob")
    quick_stage.apply(NIGHT + 'jobs.mine = { schedule = "0 1 * * *", shell = "true", owner = "bob" }')
    found = forecast.between(None, None, bob)
    assert [run.job for run in found.runs] == ["mine"]
    assert "orders" not in " ".join(found.notes)


def test_too_much_is_refused_at_once(quick_stage):
    quick_stage.apply('jobs.poll = { schedule = "every 1s", shell = "true" }')
    with pytest.raises(CommandError, match="More than 300,000 runs"):
        quick_stage.call("forecast", "--to", "2027-03-20")
    with pytest.raises(CommandError, match="within the next 32 days"):
        quick_stage.call("forecast", "--to", "2028-01-01")


def test_stats_compare_a_week_with_the_one_before(stage):
    stage.apply('jobs.backup.shell = "true"')
    take(stage, "backup", 100, -8 * DAY)
    for seconds, state in ((110, "succeeded"), (150, "succeeded"), (400, "succeeded"), (1, "failed")):
        take(stage, "backup", seconds, -DAY, state)
    [row] = json.loads(stage.call("runs", "stats", "--job", "backup", "--json"))
    figures = {"count": 4, "failures": 1, "median": 150, "longest": 400}
    changes = {"count_change": 3, "failures_change": 1, "median_change": 0.5}
    assert row == {"job": "backup", "owner": None} | figures | changes


def test_definitions_are_read_once_however_many_jobs_there_are(stage, monkeypatch):
    stage.apply(
        "\n".join(f'jobs.j{n} = {{ schedule = "0 */6 * * *", shell = "echo {n}" }}' for n in range(20))
    )
    monkeypatch.setattr(revision, "_last_read", deque(maxlen=2))
    revision._cache.clear()
    with CaptureQueriesContext(connection) as queries:
        assert len(forecast.between(None, None, None).runs) >= 80
    assert sum("scheduling_revision" in query["sql"] for query in queries) == 1
