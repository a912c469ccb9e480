from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from scheduling.models import Run


def test_jobs_at_every_hour_in_three_zones_all_fire(quick_stage):
    zones = ("Europe/Berlin", "America/Los_Angeles", "Asia/Kolkata")
    quick_stage.apply(
        "".join(
            f'[jobs.z{index}h{hour}]\nshell = "true"\nschedule = "5 {hour} * * *"\n'
            f'timezone = "{zone}"\nmode = "fixed"\n'
            for index, zone in enumerate(zones)
            for hour in range(24)
        )
    )
    for half_hour in range(96):
        quick_stage.tick(half_hour * 1800 + 300)
    runs = Run.objects.select_related("job")
    assert len(runs) == 2 * 72
    for run in runs:
        local = run.due_at.astimezone(run.definition.zone)
        assert (run.state, run.job.name.split("h")[1], local.minute) == ("queued", str(local.hour), 5)


def due_times(stage, name, until):
    while stage.job(name).next_due_at < until:
        stage.tick(stage.job(name).next_due_at)
        stage.work()
    return [
        run.due_at.astimezone(run.definition.zone).isoformat() for run in stage.runs(name, state="succeeded")
    ]


def test_nine_o_clock_stays_while_only_one_zone_has_changed_its_clocks(quick_stage):
    quick_stage.go(datetime(2027, 3, 13, tzinfo=UTC))
    job = '[jobs.{}]\nshell = "true"\nschedule = "FREQ=DAILY;BYHOUR=9"\ntimezone = "{}"\n'
    quick_stage.apply(job.format("ny", "America/New_York") + job.format("berlin", "Europe/Berlin"))
    assert due_times(quick_stage, "ny", datetime(2027, 3, 15, tzinfo=UTC)) == [
        "2027-03-13T09:00:00-05:00",
        "2027-03-14T09:00:00-04:00",
    ]
    assert due_times(quick_stage, "berlin", datetime(2027, 3, 16, tzinfo=UTC)) == [
        f"2027-03-{day}T09:00:00+01:00" for day in (13, 14, 15)
    ]


@pytest.mark.parametrize(
    ("schedule", "day", "expected"),
    [
        ("*/30 2 * * *", (10, 31), ["02:00:00+02:00", "02:30:00+02:00", "02:00:00+01:00", "02:30:00+01:00"]),
        ("30 2 * * *", (10, 31), ["02:30:00+02:00"]),
        ("30 2 * * *", (3, 28), ["03:00:00+02:00"]),
    ],
)
def test_the_nights_on_which_berlin_changes_its_clocks(stage, schedule, day, expected):
    midnight = datetime(2027, *day, tzinfo=ZoneInfo("Europe/Berlin")).astimezone(UTC)
    stage.go(midnight)
    stage.apply(f'[jobs.j]\nshell = "true"\nschedule = "{schedule}"\ntimezone = "Europe/Berlin"')
    assert [due[11:] for due in due_times(stage, "j", midnight + timedelta(hours=12))] == expected
