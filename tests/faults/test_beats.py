"""Three Beats and two workers, with Beats killed, frozen and restarted."""

import time
from collections import Counter
from datetime import timedelta

import psutil
import pytest
from django.db import connection, transaction
from django.utils import timezone
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from scheduling import nodes
from tests.faults import jobs
from tests.faults.staging import HELD_SHELL, LEASE, SETTINGS, Stage
from tests.faults.workload import PYTHON, whole_second
from tests.rig.waiting import wait_for

EACH_SECOND = {"schedule": "every 1s"}


@pytest.fixture(scope="module")
def installation(make_cluster):
    with make_cluster("postgresql", env=SETTINGS) as cluster:
        stage = Stage(cluster)
        imports = {"HOROLOG_IMPORTS": f"{jobs.__name__},tests.faults.ambush"}
        stage.beats = [cluster.start_beat(env=imports) for _ in range(3)]
        cluster.start_worker(), cluster.start_worker()
        yield stage


@pytest.fixture
def stage(installation):
    return installation.revive()


def test_a_job_slower_than_its_schedule_never_overlaps_and_each_skip_names_its_blocker(stage):
    stage.define(slow=PYTHON | EACH_SECOND | {"params": {"seconds": 2.5}})
    stage.wait_for_more("slow", 2)
    stage.define(slow=PYTHON | {"params": {"seconds": 2.5}})

    runs, starts = {run.pk: run for run in stage.cluster.runs("slow")}, stage.starts("slow")
    assert not {start["key"] for start in starts} & {key for start in starts for key in start["beside"]}
    assert sum(not run.finished_at for run in runs.values()) <= 1
    skips = [run for run in runs.values() if run.reason == "max_instances"]
    assert skips
    for skip in skips:
        blocker = runs[skip.blocked_by_id]
        assert f"behind run {blocker.pk}" in skip.message
        assert blocker.due_at < skip.due_at
        assert not blocker.finished_at or skip.due_at < blocker.finished_at + timedelta(seconds=LEASE)


def test_a_periodic_task_fires_once_among_beats_and_across_the_death_of_the_one_that_fired_it(stage):
    def fired():
        return Counter(entry["name"] for entry in stage.journal.read("fired"))

    for name, seconds in {"hourly": 3600, "often": 1}.items():
        PeriodicTask.objects.create(
            name=name,
            task=jobs.plain_task.name,
            args=f'["{name}"]',
            interval=IntervalSchedule.objects.create(every=seconds, period="seconds"),
            last_run_at=timezone.now() - timedelta(hours=2),
        )
    wait_for(lambda: not PeriodicTask.objects.filter(total_run_count=0).exists())
    (holder,) = [beat for beat in stage.beats if "Sending due task hourly" in beat.output()]
    holder.kill()

    sent = holder.output().count("Sending due task often")
    wait_for(lambda: fired()["often"] >= sent + 2)
    PeriodicTask.objects.all().delete()
    assert fired()["hourly"] == 1


def test_beats_killed_before_the_commit_and_before_publishing_lose_and_double_nothing(stage):
    stage.journal.raise_flag("die-before-commit")
    stage.journal.raise_flag("die-before-publishing")
    names, due = [f"burst{number}" for number in range(200)], whole_second(2)
    stage.define(**dict.fromkeys(names, PYTHON | {"schedule": "every 5s", "start_at": due}))

    def first_round():
        runs = stage.cluster.runs(job__name__in=names)
        due = min((run.due_at for run in runs), default=None)
        return [run for run in runs if run.due_at == due]

    wait_for(lambda: sum(beat.alive for beat in stage.beats) == 1, what="two Beats to die")
    stage.define(**dict.fromkeys(names, PYTHON))
    wait_for(lambda: not stage.cluster.runs(job__name__in=names, finished_at=None), every=0.25)

    assert sorted(run.job.name for run in first_round()) == sorted(names)
    runs = stage.cluster.runs(job__name__in=names, state="succeeded")
    starts = [start["run"] for start in stage.journal.read("start") if start["job"] in names]
    assert sorted(starts) == [run.pk for run in runs]
    assert {run.job.name for run in runs} == set(names)


def test_a_beat_frozen_in_its_transaction_beyond_any_lease_carries_on_without_a_duplicate(stage):
    keys = PYTHON | {"mode": "asap", "catch_up": "all"}
    stage.journal.raise_flag("freeze-before-commit")
    stage.define(ticking=keys | EACH_SECOND)
    (frozen,) = wait_for(
        lambda: [beat for beat in stage.beats if psutil.Process(beat.pid).status() == psutil.STATUS_STOPPED]
    )
    stage.wait_for_more("ticking", LEASE + 2)
    for beat in set(stage.beats) - {frozen}:
        beat.kill()
    thawed_at = timezone.now()
    frozen.thaw()
    wait_for(lambda: stage.cluster.runs("ticking", due_at__gt=thawed_at, state="succeeded"))
    stage.define(ticking=keys)
    wait_for(lambda: not stage.cluster.runs("ticking", finished_at=None))

    due_times = sorted(run.due_at for run in stage.cluster.runs("ticking"))
    assert due_times == [due_times[0] + timedelta(seconds=number) for number in range(len(due_times))]
    assert sorted(start["due_at"] for start in stage.starts("ticking")) == [
        due.isoformat() for due in due_times
    ]


def test_a_beat_ends_although_the_query_that_term_cuts_short_raises_an_error_of_its_own(stage):
    stage.journal.raise_flag("terminate-in-a-query")
    stage.define(interrupted=PYTHON | EACH_SECOND)
    wait_for(lambda: not all(beat.alive for beat in stage.beats), what="a Beat to end")
    stage.wait_for_more("interrupted")
    stage.define(interrupted=PYTHON)


def test_all_beats_restarting_during_a_long_run_start_no_second_copy(installation):
    stage = installation
    (run,) = stage.start(long=HELD_SHELL | {"retry_lost": True})
    for beat in stage.beats:
        beat.kill()
    stage.define(long=HELD_SHELL | {"retry_lost": True} | EACH_SECOND)
    stage.beats[0].start()
    wait_for(lambda: stage.cluster.runs("long", reason="max_instances"))
    time.sleep(LEASE + 1.5)  # by when the new rescuer would have acted

    stage.define(long=HELD_SHELL)
    assert len(stage.starts("long")) == 1
    stage.release(run)
    assert stage.ended(run).state == "succeeded"


def test_a_beat_that_gets_term_in_the_middle_of_a_query_ends(installation):
    beat = installation.beats[0]
    if not beat.alive:
        beat.start()
    wait_for(nodes.present().filter(pid=beat.pid).exists)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("LOCK scheduling_job")
        time.sleep(1)  # several ticks' worth
        assert beat.stop() == 0
    assert not nodes.present().filter(pid=beat.pid).exists()
