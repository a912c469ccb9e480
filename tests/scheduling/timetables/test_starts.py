"""What is previewed is what the planner then does."""

from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
import time_machine
from hypothesis import HealthCheck, assume, example, given, settings, strategies as st

from scheduling import operations
from scheduling.errors import HorologError
from scheduling.models import Job, Run
from scheduling.timetables import Starts, Timetables
from tests.scheduling.admin.support import undone
from tests.scheduling.support import OPERATOR, define, end, job, start, tick

#: A Friday. Clocks in Berlin go forward two days later.
BEGINNING = datetime(2027, 3, 26, 11, 45, tzinfo=UTC)
COMPARED = 4

hours = st.integers(0, 23).map("{:02}:00".format)
windows = st.fixed_dictionaries(
    {"days": st.sampled_from(["mon", "sat-sun", "mon-fri", "sun"]), "begin": hours, "end": hours}
)
definitions = st.fixed_dictionaries(
    {
        "schedule": st.sampled_from(
            ["0 * * * *", "30 2 * * *", "every 7h", "FREQ=HOURLY; INTERVAL=5; EXCLUDE=closed"]
        ),
        "timezone": st.sampled_from(["UTC", "Europe/Berlin", "Pacific/Auckland"]),
        "windows": st.lists(windows, max_size=2),
    },
    optional={
        "spread": st.sampled_from(["20m", "50m"]),
        "repeat": st.just("170m"),
        "mode": st.sampled_from(["asap", "fixed"]),
    },
)


def play(traveller, backup, moment):
    """Beat ticks, and a worker does at once what is queued."""
    traveller.move_to(moment)
    tick()
    while Run.objects.filter(state="queued").exists():
        end(start(backup))
        tick()


@pytest.mark.django_db
@settings(max_examples=20, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(definitions, st.none() | st.integers(1, 60))
@example({"schedule": "0 * * * *", "windows": [{"days": "mon", "begin": "08:00", "end": "10:00"}]}, None)
def test_the_previewed_starts_are_those_that_the_planner_makes(keys, paused_hours):
    with undone(), time_machine.travel(BEGINNING, tick=False) as traveller:
        define("calendars", "closed", dates=["2027-03-27", "2027-03-29"])
        try:
            backup = job(**keys)
        except HorologError:
            assume(False)
        if paused_hours:
            operations.pause(backup, OPERATOR, until=BEGINNING + timedelta(hours=paused_hours))
        previewed = list(islice(Starts.of(Job.objects.get(), Timetables()), COMPARED))
        assume(previewed)

        while (moment := _next_thing_to_do()) and moment <= previewed[-1].at:
            play(traveller, backup, moment)

        made = Run.objects.exclude(started_at=None).order_by("pk").values_list("due_at", "started_at")
        assert sorted(made, key=lambda run: run[1]) == [(each.due_at, each.at) for each in previewed]


def _next_thing_to_do():
    """When Beat would wake up."""
    [times] = Job.objects.values_list("next_due_at", "wake_at", "paused_until")
    waiting = Run.objects.live().values_list("check_at", flat=True)
    return min(filter(None, [*times, *waiting]), default=None)
