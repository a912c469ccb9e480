"""For tests that stage one fault: jobs that work until they are released, and ways to wait for them."""

import tomli_w

from scheduling import operations
from scheduling.access.audit import Actor
from scheduling.models import Run
from tests.faults import harness
from tests.faults.witness import Journal
from tests.faults.workload import PYTHON, SHELL
from tests.rig.waiting import wait_for

LEASE = 3
SETTINGS = harness.SETTINGS | {"HOROLOG_LEASE_SECONDS": str(LEASE), "HOROLOG_SHUTDOWN_SECONDS": "30"}

HELD = {"params": {"held": True}}
HELD_SHELL, HELD_PYTHON = SHELL | HELD, PYTHON | HELD
AGAIN = {"retry_lost": True}


class Stage:
    def __init__(self, cluster):
        self.cluster, self.journal = cluster, Journal(cluster.folder)

    def define(self, **jobs):
        classes = {keys["process_class"]: {} for keys in jobs.values() if "process_class" in keys}
        self.cluster.apply(tomli_w.dumps({"classes": classes, "jobs": jobs}))

    def ask(self, name):
        return operations.run_now(self.cluster.jobs()[name], Actor("ada", "command"))

    def start(self, **jobs):
        """Define these jobs, and return a run of each once all have started."""
        self.define(**jobs)
        return [self.started(run) for run in [self.ask(name) for name in jobs]]

    def started(self, run):
        wait_for(lambda: self.start_of(run), what=f"{run} to start")
        return Run.objects.get(pk=run.pk)

    def start_of(self, run):
        return next((start for start in self.journal.read("start") if start["run"] == run.pk), None)

    def starts(self, job):
        return [start for start in self.journal.read("start") if start["job"] == job]

    def is_alive(self, run):
        return run.pk in self.journal.alive()

    def release(self, *runs):
        for run in runs:
            self.journal.raise_flag(f"release-{run.pk}")
        wait_for(lambda: not any(map(self.is_alive, runs)), what="the released jobs to end")

    def ended(self, run):
        return wait_for(Run.objects.filter(pk=run.pk).exclude(finished_at=None).first, what=f"{run} to end")

    def replacement(self, run):
        """The run's further attempt, which must not have started while the run's own job lived."""
        further = self.started(wait_for(Run.objects.filter(first_attempt_id=run.pk).first))
        assert self.start_of(run)["key"] not in self.start_of(further)["beside"]
        return further

    def wait_for_more(self, job, count=1):
        wanted = len(self.starts(job)) + count
        wait_for(lambda: len(self.starts(job)) >= wanted, what=f"{count} more start(s) of {job}")

    def revive(self):
        """Start whatever an earlier test left dead."""
        for process in self.cluster.processes:
            if not process.alive:
                process.start()
        self.cluster.wait_ready()
        return self
