"""A job file outlives the dates in it."""

import pytest
from django.core.management import CommandError

from scheduling.models import Order
from tests.scheduling.files.support import SAMPLES, jobs, stored, write


@pytest.fixture(autouse=True)
def _next_year(db, time_machine):
    time_machine.move_to("2027-03-01T12:00Z")


def test_a_one_off_in_the_past_is_finished_and_the_rest_is_stored():
    path = SAMPLES.parent / "awkward" / "past-one-off.toml"
    assert "past-one-off.toml:2" in jobs("apply", path).err
    assert (stored("launch").state, stored("nightly").state) == ("finished", "active")
    assert not stored("launch").runs.exists()
    assert jobs("apply", path).err == ""


@pytest.mark.parametrize(
    "keys",
    [
        'schedule = "FREQ=YEARLY; BYDATE=20260601; BYHOUR=9"\nmode = "single"',
        'schedule = "every 7h"\nend_at = 2026-06-01',
        'schedule = "@daily"\nstart_at = 2026-01-01\nend_at = 2026-06-01',
        'schedule = "fair"\n[calendars.fair]\ndates = [2026-06-01]',
        'schedule = "fair"\n[calendars.fair]\nschedule = "FREQ=YEARLY; BYDATE=20260601"',
    ],
)
def test_any_schedule_that_is_over_applies_with_a_warning(tmp_path, keys):
    path = write(tmp_path / "a.toml", f'[jobs.a]\nshell = "true"\n{keys}')
    assert "all its due times have passed" in jobs("apply", path).err
    assert "all its due times" not in jobs("apply", path).err
    assert (stored("a").state, stored("a").next_due_at) == ("finished", None)


def test_a_calendar_and_an_order_that_are_over_apply(tmp_path):
    text = """
        calendars.fair.schedule = "FREQ=YEARLY; BYDATE=20260601"
        jobs.a = { shell = "true", schedule = "FREQ=DAILY; EXCLUDE=fair" }
        jobs.step = { shell = "true", order = true }
        chains.c.steps = [{ job = "step" }]
        orders.c.launch.schedule = "0 0 9 1 6 ? 2026"
    """
    assert "all its due times have passed" in jobs("apply", write(tmp_path / "a.toml", text)).err
    assert (stored("a").state, Order.objects.get().state) == ("active", "done")


def test_a_schedule_that_was_never_due_is_still_refused(tmp_path):
    with pytest.raises(CommandError, match="no due time"):
        jobs("apply", write(tmp_path / "a.toml", '[jobs.a]\nshell = "true"\nschedule = "0 0 30 2 *"'))


@pytest.mark.parametrize("end", ["2027-03-01", '"2027-03-01"', '" 20270301 "'])
def test_an_end_that_is_a_date_includes_that_day(tmp_path, end):
    text = f'jobs.a = {{ shell = "true", schedule = "0 18 * * *", end_at = {end} }}'
    jobs("apply", write(tmp_path / "a.toml", text))
    assert stored("a").next_due_at.isoformat() == "2027-03-01T18:00:00+00:00"


def test_a_file_may_move_the_end_of_a_job_that_is_over_but_not_end_a_live_one_in_the_past(tmp_path):
    def apply(end):
        text = f'jobs.a = {{ shell = "true", schedule = "0 18 * * *", end_at = {end} }}'
        return jobs("apply", write(tmp_path / "a.toml", text))

    apply("2026-06-01T00:00:00")
    assert "all its due times have passed" in apply("2026-06-01").err
    assert (stored("a").state, stored("a").next_due_at) == ("finished", None)
    apply("2027-06-01")
    with pytest.raises(CommandError, match="no due time"):
        apply("2026-06-01")
