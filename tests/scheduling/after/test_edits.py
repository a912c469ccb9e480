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
