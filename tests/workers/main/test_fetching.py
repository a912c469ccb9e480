"""One call to Redis fetches a run for each free slot."""

from tests.faults.staging import HELD_SHELL, SETTINGS, Stage
from workers.transport import broker


def test_waiting_runs_fill_the_free_slots_in_one_commit_and_no_more_are_claimed(make_cluster):
    with make_cluster("postgresql", env=SETTINGS | {"HOROLOG_LEASE_SECONDS": "30"}) as cluster:
        (stage := Stage(cluster)).define(held=HELD_SHELL | {"max_instances": 10})
        runs = [stage.ask("held") for _ in range(6)]
        cluster.start_worker(concurrency=4)
        started = [stage.started(run) for run in runs[:4]]
        assert len({run.started_at for run in started}) == 1
        assert len({run.celery_id for run in started}) == 4
        with cluster.redis.client() as client:
            assert (client.llen("default"), len(cluster.runs(state="queued"))) == (2, 2)
        stage.release(*runs)
        assert {stage.ended(run).state for run in runs} == {"succeeded"}


def test_a_projects_own_tasks_keep_their_places_among_the_runs(make_cluster):
    with make_cluster("sqlite", env=SETTINGS) as cluster:
        (stage := Stage(cluster)).define(held=HELD_SHELL | {"max_instances": 10})
        first = stage.ask("held")
        with broker.producing() as producer:
            task = "tests.faults.jobs.plain_task"
            broker.app.send_task(task, ['"task": "horolog.run"'], producer=producer, ignore_result=True)
        later = [stage.ask("held") for _ in range(3)]
        cluster.start_worker(concurrency=2)
        stage.started(later[0])
        assert len(stage.journal.read("fired")) == 1
        assert [run.pk for run in cluster.runs(state="running")] == [first.pk, later[0].pk]
        stage.release(first, *later)
