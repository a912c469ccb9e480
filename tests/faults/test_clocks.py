"""Real Beats and workers whose clocks are wrong."""

from datetime import timedelta

import pytest
from django.utils import timezone

from scheduling.models import Incident, Run
from tests.faults.dials import Dial
from tests.rig.waiting import wait_for

DAY = 86_400
ENV = {"HOROLOG_IMPORTS": "tests.faults.clocks", "HOROLOG_LEASE_SECONDS": "6"}
POLLER = '[jobs.poller]\nshell = "true"\nschedule = "every 1s"\n'


def wait_for_runs(cluster, name, count):
    since = timezone.now()
    on_time = {"due_at__range": (since, since + timedelta(minutes=5)), "state": "succeeded"}
    return wait_for(lambda: len(runs := cluster.runs(name, **on_time)) >= count and runs)


def test_on_sqlite_jobs_go_on_unaided_once_the_clock_is_right_again(make_cluster):
    with make_cluster("sqlite", env=ENV) as cluster:
        cluster.apply(POLLER)
        dial = Dial(cluster.folder)
        cluster.start_beat(env=dial.env)
        cluster.start_worker(env=dial.env)
        wait_for_runs(cluster, "poller", 1)
        dial.set(3 * DAY)
        ahead = Run.objects.filter(due_at__gt=timezone.now() + timedelta(days=1))
        wait_for(ahead.filter(state="succeeded").exists)
        dial.set(0)
        wait_for_runs(cluster, "poller", 2)
        assert set(ahead.values_list("misdated", flat=True)) == {True}
        assert Incident.objects.needing_a_person().filter(kind="misdated").count() == 1


@pytest.mark.parametrize("offset", [3600, -3 * DAY])
def test_on_postgresql_the_hosts_clocks_decide_nothing_and_a_wrong_one_says_so(make_cluster, offset):
    with make_cluster("postgresql", env=ENV) as cluster:
        cluster.apply(f"""{POLLER}start_deadline = 30
            [jobs.again]
            shell = '[ "$HOROLOG_ATTEMPT" = 2 ]'
            retries = [2]
            [jobs.repeating]
            shell = "true"
            repeat = 1
        """)
        dial = Dial(cluster.folder, offset)
        parts = [cluster.start_beat(env=dial.env), cluster.start_worker(env=dial.env)]
        cluster.call("jobs", "run", "again")
        for name in ("poller", "repeating"):
            assert all(
                timedelta() <= run.lateness < timedelta(minutes=1) for run in wait_for_runs(cluster, name, 2)
            )
        wait_for(lambda: cluster.runs("again", state="succeeded"))
        assert not Run.objects.filter(due_at__gt=timezone.now()).exists()
        assert not cluster.runs(reason="start_deadline")
        assert all("clock_wrong" in part.output() for part in parts)
        assert f"{abs(offset):,} s" in wait_for(Incident.objects.filter(kind="clock").first).message
        dial.set(0)
        wait_for(lambda: not Incident.objects.open().filter(kind="clock").exists())
