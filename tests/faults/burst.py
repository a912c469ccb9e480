"""Breaks a worker in the middle of a burst, and compares what its jobs did with what is recorded."""

from collections import Counter
from typing import NamedTuple

from scheduling.models import Run
from tests.faults import anatomy
from tests.faults.witness import Journal
from tests.faults.workload import whole_second
from tests.rig.waiting import wait_for


class Aftermath(NamedTuple):
    #: How many runs ended in each state.
    states: Counter
    #: Those that did their work, but are not recorded as a success.
    finished_but_lost: int
    done_twice: int


def kill_everything(worker):
    anatomy.kill_together(worker.tree())


def suffer(cluster, fault, jobs, slots):
    """The cluster has a Beat and no worker. The fault strikes when a third of the jobs have run."""
    journal, first = Journal(cluster.folder), cluster.start_worker(concurrency=slots).wait_ready()
    earlier = len(journal.read("done"))
    keys = f'python = "tests.faults.jobs.quick", schedule = "FREQ=DAILY", start_at = {whole_second(2)}'
    cluster.apply("\n".join(f"jobs.burst{earlier}-{number} = {{ {keys} }}" for number in range(jobs)))
    runs = Run.objects.filter(job__name__startswith=f"burst{earlier}-")
    wait_for(lambda: len(journal.read("done")) - earlier >= jobs // 3, what="the burst", every=0.01)
    fault(first)
    assert len(journal.read("done")) - earlier < jobs, "the burst was over before the fault"
    second = cluster.start_worker(concurrency=slots)
    wait_for(lambda: runs.exclude(finished_at=None).count() == jobs, 120, what="every run to end", every=0.2)
    for worker in (first, second):
        worker.close()
        cluster.processes.remove(worker)
    states, done = (
        dict(runs.values_list("pk", "state")),
        [each["run"] for each in journal.read("done")[earlier:]],
    )
    lost = sum(states[run] != "succeeded" for run in done)
    return Aftermath(Counter(states.values()), lost, len(done) - len(set(done)))
