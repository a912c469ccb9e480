"""What the forecast says of a deadline, and of the cause if that is missed."""

import json

import pytest
from django.test import Client

from scheduling import catalog, forecast, nodes
from scheduling.models import Node, Run
from tests.scheduling.admin.support import url
from tests.scheduling.api.support import Caller
from tests.scheduling.forecast.support import take
from tests.scheduling.support import silence, user

HOUR, DAY = 3600, 86_400
NIGHT = """
classes.heavy = {}
jobs.orders = { schedule = "0 1 * * *", shell = "true" }
jobs.stock = { schedule = "0 1 * * *", shell = "true", process_class = "heavy", finish_by = "06:00" }
jobs.load = { after = ["orders", "stock"], shell = "true" }
jobs.report = { after = ["load"], shell = "true", finish_by = "07:00" }
"""
POLL = """
jobs.poll = {{ shell = "true" {keys} }}
jobs.digest = {{ after = ["poll"], shell = "true", finish_by = "07:00" }}
"""


@pytest.fixture
def night(quick_stage):
    quick_stage.apply(NIGHT)
    for name in ("orders", "stock", "load", "report"):
        take(quick_stage, name, 3, -2 * DAY)
    return quick_stage


def polling(stage, keys):
    stage.apply(POLL.format(keys=keys))
    for name in ("poll", "digest"):
        take(stage, name, 60, -DAY)


def rows(stage, name, *options):
    return [row for row in json.loads(stage.call("forecast", "--json", *options)) if row["job"] == name]


def verdicts(stage, name, *options):
    """The day and hour of each of the job's deadlines, whether it is kept, and the reason."""
    return [(row["finish_by"][8:13], row["in_time"], row["reason"]) for row in rows(stage, name, *options)]


def fail_stock(stage):
    stage.tick(HOUR)
    stage.work("orders")
    [failed] = stage.work("stock", "failed")
    return failed


def test_a_job_follows_each_repetition(quick_stage):
    polling(quick_stage, ', repeat = "10h"')
    found = [(row["starts_at"][11:16], row["in_time"]) for row in rows(quick_stage, "digest")]
    assert found == [("10:01", True), ("20:02", True)]


def test_a_job_follows_a_run_on_demand(quick_stage):
    polling(quick_stage, "")
    assert rows(quick_stage, "digest") == []
    quick_stage.call("jobs", "run", "poll")
    assert [(row["starts_at"][11:16], row["in_time"]) for row in rows(quick_stage, "digest")] == [
        ("00:01", True)
    ]


def test_a_trial_run_of_one_extract_does_not_keep_tonights_report_from_running(night):
    night.call("jobs", "run", "orders", "--downstream")
    night.tick()
    night.work("orders")
    tonight = rows(night, "report")[-1]
    assert (tonight["due_at"][8:13], tonight["in_time"]) == ("01T01", True)

    night.tick(HOUR)
    while night.work():
        pass
    assert night.runs("report", due_at=night.time(HOUR), state="succeeded")


@pytest.mark.parametrize(
    ("command", "why"),
    [
        (("jobs", "pause", "stock"), "the job is paused"),
        (("jobs", "pause", "stock", "--until", "2027-03-01 03:00"), "the job is paused"),
        (("classes", "pause", "heavy"), "the class is paused"),
        (
            ("jobs", "skip", "stock", "--due", "2027-03-01 01:00", "--reason", "late data"),
            "a person skipped it",
        ),
    ],
)
@pytest.mark.parametrize("hour", [0, 2], ids=["before the due time", "after it"])
def test_a_job_that_is_held_misses_its_deadline_and_so_do_its_followers(night, command, why, hour):
    night.call(*command)
    night.tick(hour * HOUR + 1)
    night.work()
    span = ("--from", "2027-03-01 05:00", "--to", "2027-03-01 12:00")
    assert verdicts(night, "stock", *span) == [("01T06", False, why.capitalize())]
    assert verdicts(night, "report", *span) == [("01T07", False, f"Waiting for stock: {why}")]


def test_maintenance_without_an_end_misses_every_deadline(night):
    night.call("maintenance", "begin")
    for name in ("stock", "report"):
        assert [each[1:] for each in verdicts(night, name, "--to", "2027-03-03")] == [
            (False, "Maintenance")
        ] * 2


def test_a_run_that_starts_too_late_names_the_first_cause(night):
    catalog.define("stock", {"schedule": "0 1 * * *", "shell": "true", "mode": "asap"})
    night.tick(HOUR)
    night.call("jobs", "pause", "stock", "--until", "2027-03-01 08:00")
    night.tick()
    night.work()
    assert verdicts(night, "report")[0] == ("01T07", False, "Waiting for stock: the job is paused")


def test_a_run_that_starts_too_late_names_the_job_that_takes_long(night):
    for day in (3, 4):
        take(night, "load", 7 * HOUR, -day * DAY)
    assert verdicts(night, "report") == [("01T07", False, "Waiting for load")]


def test_a_due_time_outside_the_windows_has_no_deadline(quick_stage):
    windows = [{"begin": "12:00", "end": "14:00"}]
    catalog.define(
        "sync", {"schedule": "0 1,13 * * *", "shell": "true", "windows": windows, "finish_by": "07:00"}
    )
    quick_stage.tick(HOUR)
    assert [row["due_at"][8:13] for row in rows(quick_stage, "sync")] == ["01T13"]


def test_a_paused_job_that_is_due_each_second_has_one_row_for_each_deadline(quick_stage):
    quick_stage.apply(
        'jobs.poll = { schedule = "every 1s", shell = "true", finish_by = "07:00", paused = "x" }'
    )
    assert len(verdicts(quick_stage, "poll", "--to", "2027-03-31")) == 31


def test_a_job_misses_its_deadline_if_the_job_before_it_does_not_repeat(quick_stage):
    polling(quick_stage, ', repeat = "10m"')
    quick_stage.call("jobs", "pause", "poll")
    assert verdicts(quick_stage, "digest") == [("01T07", False, "Waiting for poll: the job is paused")]


def test_a_failed_extract_is_named_tonight_and_its_stop_tomorrow(night):
    failed = fail_stock(night)
    night.go(2 * HOUR)
    assert verdicts(night, "stock") == [
        ("01T06", False, f"Run {failed.pk} ended as failed"),
        ("02T06", False, "The job is stopped"),
    ]
    assert verdicts(night, "report") == [
        ("01T07", False, f"Waiting for stock: run {failed.pk} ended as failed"),
        ("02T07", False, "Waiting for stock: the job is stopped"),
    ]
    assert {row["waits_for"] for row in rows(night, "report")} == {"stock"}


def test_the_command_the_api_and_the_page_all_name_the_cause(night):
    cause = f"Waiting for stock: run {fail_stock(night).pk} ended as failed"
    root, client = user("root", is_superuser=True), Client()
    client.force_login(root)
    assert cause in night.call("forecast")
    assert cause in [run["reason"] for run in Caller.of(root)("GET", "forecast")["runs"] if run["finish_by"]]
    assert f"It does not run. {cause}." in client.get(url("job_forecast")).text


def test_a_cause_names_no_job_that_the_user_does_not_see(quick_stage):
    bob = user("bob")
    bob.groups.create(name="readers")
    quick_stage.apply(NIGHT.replace('"07:00"', '"07:00", groups = ["readers"]'))
    fail_stock(quick_stage)
    found = forecast.between(None, None, bob)
    assert {(run.job, run.reason, run.waits_for) for run in found.runs} == {
        ("report", "Waiting for a job that it comes after", None)
    }


def test_nobody_knows_the_end_of_a_run_that_takes_longer_than_usual(night):
    night.tick(HOUR)
    night.work("orders")
    night.start("stock")
    night.go(HOUR + 2)
    assert [in_time for _, in_time, _ in verdicts(night, "report")] == [True, True]
    night.go(HOUR + 40)
    assert [in_time for _, in_time, _ in verdicts(night, "report")] == [None, True]
    assert any(
        note.startswith("Running longer than usual: stock.")
        for note in forecast.between(None, None, None).notes
    )


@pytest.mark.parametrize(("keys", "room"), [(', locks = ["ledger"]', 2), ("", 1)], ids=["lock", "worker"])
def test_nor_the_end_of_a_run_that_waits_for_its_slot(quick_stage, keys, room):
    quick_stage.apply(f"""
        locks.ledger = {{}}
        jobs.backup = {{ schedule = "0 1 * * *", shell = "true" {keys} }}
        jobs.report = {{ schedule = "0 2 * * *", shell = "true", finish_by = "07:00" {keys} }}""")
    for name in ("backup", "report"):
        take(quick_stage, name, 3, -DAY)
    nodes.report(Node.Role.WORKER, "worker@alpha", ["default"], room)
    quick_stage.tick(HOUR)
    quick_stage.start()
    Run.objects.running().update(worker="worker@alpha")
    quick_stage.tick(2 * HOUR)
    assert verdicts(quick_stage, "report")[0][:2] == ("01T07", None)


@pytest.mark.parametrize("problem", ["", nodes.DRAINED, "it cannot reach Redis"])
def test_nothing_starts_while_the_only_worker_takes_no_runs(night, problem):
    nodes.report(Node.Role.WORKER, "worker@alpha", ["default", "heavy"], 2, problem)
    if not problem:  # it has yet to notice
        night.call("hosts", "drain", "worker@alpha")
    why = "Waiting for orders: every worker is drained or unable to work"
    assert verdicts(night, "report") == [("01T07", False, why)]


def test_no_deadline_is_promised_once_the_only_worker_is_gone(night):
    nodes.report(Node.Role.WORKER, "worker@alpha", ["default", "heavy"], 2)
    silence(Node.Role.WORKER)
    assert [in_time for _, in_time, _ in verdicts(night, "report")] == [None]
