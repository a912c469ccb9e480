"""Batches where they meet approvals, pruning, pauses, edits and backfills."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling import operations
from scheduling.engine.core import pruner
from scheduling.errors import ForbiddenError
from scheduling.models import Approval, Gap, Job
from scheduling.operations import work
from scheduling.operations.approvals import approve
from tests.rig import standing_in
from tests.scheduling.after.support import NOTHING, at, jobs, last, ran, work_off
from tests.scheduling.after.test_polling import incidents
from tests.scheduling.approvals.support import as_user, member

DAILY = 'schedule = "0 1 * * *", stop_on_error = false'
CLOSE = 'schedule = "0 6 5 * *", after = ["ledger"]'
PAY = 'after = ["close"], approvers = ["finance"]'


@pytest.mark.parametrize("way", ["mark-done", "downstream"])
def test_whoever_gave_the_input_its_values_cannot_approve_them(quick_stage, way):
    ada = as_user(member("ada", is_superuser=True))
    (stage := quick_stage).apply(jobs(close=DAILY, pay=PAY))
    if way == "mark-done":
        ran(stage, at(1, 1), failing=["close"])
        work.mark_done(stage.job("close"), ada, "latest", "by hand", {"amount": "9000"})
    else:
        ran(stage, at(1, 1))
        operations.run_now(stage.job("close"), ada, params={"amount": "9000"}, downstream=True)
        stage.work("close", params={"amount": "9000"})
    assert Approval.objects.waiting().get().params == {"amount": "9000"}
    with pytest.raises(ForbiddenError, match="You asked"):
        approve(last("pay"), ada)


def test_a_claim_that_is_repeated_after_an_edit_runs_what_was_approved(quick_stage):
    fay = as_user(member("fay"))
    text = 'jobs.pay = {{ schedule = "0 1 * * *", approvers = ["finance"], shell = "{}" }}'
    (stage := quick_stage).apply(text.format("./pay"))
    stage.tick(at(1, 1))
    approve(last("pay"), fay)
    standing_in.claim(last("pay"), "token")  # its answer is lost
    stage.apply(text.format("./pay --twice"))
    assert standing_in.claim(last("pay"), "token").definition.shell == "./pay"


@pytest.mark.parametrize(
    ("values", "asked"), [((), ["10", "20", "30"]), (("--param", "amount=5"), ["20", "30", "5"])]
)
def test_a_persons_run_that_awaits_approval_swallows_no_success_of_its_input(quick_stage, values, asked):
    member("fay")
    (stage := quick_stage).apply(jobs(close='mode = "asap"', pay=f'{PAY}, mode = "asap"'))
    fay = as_user(member("gil"))

    def close(amount):
        stage.call("jobs", "run", "close")
        stage.work("close", params={"amount": amount})

    close("10")
    approve(last("pay"), fay)
    work_off(stage)
    stage.call("jobs", "run", "pay", *values)
    close("20")
    close("30")
    assert sorted(str(each.params["amount"]) for each in Approval.objects.waiting()) == asked


def test_an_approval_does_not_outlast_the_failure_of_an_input(quick_stage):
    fay = as_user(member("fay"))
    after = 'after = [{ job = "close", needs = "end" }], approvers = ["finance"]'
    (stage := quick_stage).apply(jobs(close=DAILY, pay=after))
    ran(stage, at(1, 1))
    approve(last("pay"), fay)
    stage.call("runs", "again", str(last("close").pk))
    stage.work("close", "failed")
    assert [claim.failed_inputs for claim in work_off(stage)] == []


def test_a_day_that_had_nothing_to_do_when_it_was_repeated_hides_no_other_failed_day(quick_stage):
    (stage := quick_stage).apply(
        jobs(partner=DAILY, ledger='after = ["partner"], stop_on_error = false', close=CLOSE)
    )
    for day in range(1, 6):
        ran(stage, at(day, 1), failing=["ledger"] * (day in (2, 3)))
    assert ran(stage, at(5, 6)) == []
    stage.call("jobs", "run", "partner", "--due", "2027-03-03", "--downstream")
    assert ran(stage, idle=["partner"]) == ["partner"]


def test_a_day_that_failed_twice_holds_the_close_after_pruning(quick_stage):
    ledger = 'schedule = "0 * * * *", stop_on_error = false, keep_for = "1h", keep_failures_for = "1h"'
    (stage := quick_stage).apply(jobs(ledger=ledger, close='schedule = "30 6 2 * *", after = ["ledger"]'))
    for hour in range(1, 31):
        ran(stage, at(1) + timedelta(hours=hour), failing=["ledger"] * (hour == 2))
        if hour == 2:
            stage.call("jobs", "run", "ledger")
            ran(stage, failing=["ledger"])
    pruner.prune(at(2, 6))
    assert Gap.objects.get().due_at == at(1, 2)
    assert ran(stage, at(2, 6, 30)) == []


def test_a_close_runs_although_the_work_of_its_period_was_pruned(quick_stage):
    ledger = 'schedule = "0 * * * *", keep_runs = 20'
    (stage := quick_stage).apply(jobs(ledger=ledger, close='schedule = "30 6 2 * *", after = ["ledger"]'))
    for hour in range(1, 31):
        ran(stage, at(1) + timedelta(hours=hour), idle=["ledger"] * (hour > 3))
    pruner.prune(at(2, 6))
    assert (ran(stage, at(2, 6, 30)), last("close").message) == (["close"], "")


def test_latest_is_not_excused_if_an_earlier_due_time_had_something_to_do(quick_stage):
    close = 'schedule = "0 6 5 * *", after = [{ job = "ledger", needs = "latest" }]'
    (stage := quick_stage).apply(jobs(ledger=DAILY, close=close))
    for day in range(1, 6):
        ran(stage, at(day, 1), idle=["ledger"] * (day == 5))
    assert (ran(stage, at(5, 6)), last("close").message) == (["close"], "")


@pytest.mark.parametrize("how", ["window", "skip"])
def test_a_close_whose_last_day_is_excused_runs_or_somebody_is_told(quick_stage, how):
    windows = ', windows = { days = "mon-fri" }' * (how == "window")
    (stage := quick_stage).apply(
        jobs(ledger=DAILY + windows, close='schedule = "0 6 6 * *", after = ["ledger"]')  # a Saturday
    )
    if how == "skip":
        stage.call("jobs", "skip", "ledger", "--due", "2027-03-06", "--reason", "a holiday")
    names, called = [], set()
    for day in range(38):
        names += ran(stage, at(1, 1) + timedelta(days=day))
        if day in (5, 36):
            names += ran(stage, at(1, 6) + timedelta(days=day))
        if day in (6, 8, 30, 37):
            called |= incidents(stage, at(1, 7) + timedelta(days=day))
    first = stage.runs("close")[0]
    found = (first.state, first.reason, Gap.objects.count(), names.count("close"))
    assert first.state == "succeeded" or called, found


def test_on_demand_an_input_with_nothing_to_do_leaves_no_old_success_of_another(quick_stage):
    (stage := quick_stage).apply(jobs(a="retries = []", b="retries = []", load='after = ["a", "b"]'))

    def finish(name, **details):
        stage.call("jobs", "run", name)
        stage.work(name, **details)
        return [claim.run.values for claim in work_off(stage)]

    assert finish("a", **NOTHING) + finish("b", params={"b": "monday"}) == []
    assert finish("a", params={"a": "tuesday"}) + finish("b", params={"b": "tuesday"}) == [
        {"a": "tuesday", "b": "tuesday"}
    ]


def test_a_follower_gets_the_values_of_the_last_due_time_that_its_input_really_had(quick_stage):
    load = 'schedule = "0 6 * * *", after = ["extract"]'
    (stage := quick_stage).apply(jobs(extract='schedule = "0 1,5 * * *"', load=load))
    for hour in (1, 5):
        stage.tick(at(1, hour))
        stage.work("extract", params={"hour": str(hour)})
    stage.apply(jobs(extract='schedule = "0 1 * * *"', load=load))
    stage.tick(at(1, 6))
    assert [run.values for run in stage.work("load")] == [{"hour": "5"}]


def test_a_pause_stops_a_poll_that_a_person_once_had_try_at_once(quick_stage):
    (stage := quick_stage).apply(jobs(partner='schedule = "0 1 * * *", poll = "1h"'))
    ran(stage, at(1, 1), failing=["partner"])
    stage.call("jobs", "run", "partner")
    ran(stage, failing=["partner"])
    stage.call("jobs", "pause", "partner")
    assert [name for hour in (3, 5, 7) for name in ran(stage, at(1, hour), failing=["partner"])] == []


def test_a_backfill_is_not_excused_because_its_input_was_pruned(quick_stage):
    extract = 'schedule = "0 1 * * *", keep_runs = 20'
    load = 'schedule = "0 6 * * *", after = ["extract"]'
    (stage := quick_stage).apply(jobs(extract=extract, load=load))
    for day in range(1, 23):
        ran(stage, at(day, 1))
        ran(stage, at(day, 6))
    pruner.prune(at(22, 7))
    assert Job.objects.get(name="extract").pruned_until == at(2, 1)
    stage.call("jobs", "backfill", "load", "--from", "2027-03-02", "--to", "2027-03-02", "--again")
    assert last("load").reason != "nothing_to_do", last("load").message


def test_downstream_repeats_the_close_whose_period_has_the_day(quick_stage):
    (stage := quick_stage).apply(jobs(ledger=DAILY, close=CLOSE))
    for day in range(1, 6):
        ran(stage, at(day, 1))
    assert ran(stage, at(5, 6)) == ["close"]
    span = ("--from", "2027-03-01", "--to", "2027-03-04")
    stage.call("jobs", "backfill", "ledger", *span, "--again", "--downstream")
    assert ran(stage) == ["ledger"] * 4 + ["close"]


def test_a_failure_costs_the_same_however_many_other_days_wait(quick_stage):
    def queries_for_one_failure(days):
        first, second = f"first{days}", f"second{days}"
        keys = {first: f"{DAILY}, start_at = 2026-01-01", second: f'after = ["{first}"]'}
        quick_stage.apply(jobs(**(defined.update(keys) or defined)))
        span = ("--from", f"{at(1) - timedelta(days=days):%F}", "--to", "2027-02-28")
        quick_stage.call("jobs", "backfill", first, *span, "--downstream")
        for _ in range(4):
            quick_stage.tick()
        [run] = quick_stage.start(first)
        with CaptureQueriesContext(connection) as queries:
            quick_stage.end(run, "failed")
        return len(queries)

    defined = {}
    few, many = queries_for_one_failure(10), queries_for_one_failure(300)
    assert many < 2 * few, (few, many)
