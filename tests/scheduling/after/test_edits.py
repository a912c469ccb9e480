"""An edit of a schedule changes nothing about the due times that have come."""

import pytest

from tests.scheduling.after.support import at, jobs, last, ran


@pytest.mark.parametrize("is_due_again", [False, True])
def test_an_edit_of_the_input_does_not_hide_its_failed_latest_due_time(stage, is_due_again):
    def apply(hours):
        extract = f'schedule = "0 {hours} * * *", stop_on_error = false'
        load = 'schedule = "0 6 * * *", after = [{ job = "extract", needs = "latest" }]'
        stage.apply(jobs(extract=extract, load=load))

    apply("1,3")
    assert ran(stage, at(1, 1)) + ran(stage, at(1, 3), failing=["extract"]) == ["extract"] * 2
    stage.go(at(1, 4))
    apply("1,7")
    assert ran(stage, at(1, 7 if is_due_again else 6)) == ["extract"] * is_due_again
    assert last("load").reason == "after"
    stage.call("jobs", "run", "extract", "--due", "2027-03-01 03:00")
    assert ran(stage) == ["extract", "load"]


def test_an_edit_does_not_shorten_the_period_of_a_first_run(stage):
    def apply(days):
        ledger = 'schedule = "0 1 * * *", stop_on_error = false'
        stage.apply(jobs(ledger=ledger, close=f'schedule = "0 6 {days} * *", after = ["ledger"]'))

    apply("3")
    for day in (1, 2, 3):
        ran(stage, at(day, 1), failing=["ledger"] * (day == 1))
    assert ran(stage, at(3, 6)) == []
    stage.go(at(3, 7))
    apply("*")
    assert ran(stage) == []
    stage.call("jobs", "run", "ledger", "--due", "2027-03-01")
    assert ran(stage) == ["ledger", "close"]


@pytest.mark.parametrize("is_trying", [False, True])
def test_a_poll_gives_up_at_a_due_time_that_an_edit_has_brought_forward(quick_stage, is_trying):
    (stage := quick_stage).apply(jobs(partner='schedule = "0 1 * * *", poll = "12h"'))
    assert ran(stage, at(1, 1), failing=["partner"]) == ["partner"]
    stage.go(at(1, 2))
    stage.apply(jobs(partner='schedule = "0 3 * * *", poll = "12h"'))
    stage.tick()
    [trying] = stage.start()
    if is_trying:
        stage.tick(at(1, 3))
        stage.apply(jobs(partner='schedule = "0 23 * * *", poll = "12h"'))
    stage.end(trying, "failed")
    assert ran(stage, at(1, 3)) == ["partner"]
    assert [run.state for run in stage.runs()] == ["missed", "succeeded"]


def test_a_follower_does_not_poll_past_a_due_time_that_its_inputs_edit_has_brought_forward(quick_stage):
    def apply(hour):
        stage.apply(jobs(export=f'schedule = "0 {hour} * * *"', fetch='after = ["export"], poll = "2h"'))

    stage = quick_stage
    apply(1)
    assert ran(stage, at(1, 1), failing=["fetch"]) == ["export", "fetch"]
    apply(3)
    assert ran(stage, at(1, 3)) == ["export", "fetch"]
    assert [run.state for run in stage.runs("fetch")] == ["missed", "succeeded"]
