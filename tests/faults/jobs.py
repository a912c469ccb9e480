"""For HOROLOG_IMPORTS: the witness as a function, a resident task and plain Celery tasks."""

import time
from contextlib import ExitStack

from celery import shared_task

import scheduling
from tests.faults import witness
from tests.faults.witness import Journal


@scheduling.job
def function(context):
    if not witness.work(**context.params):
        raise RuntimeError("This attempt was to fail.")


@scheduling.job
def quick(context):
    """For bursts: it only notes that it has done its work."""
    Journal().write("done", run=context.run_id)


@scheduling.job
class Resident:
    def init(self, context):
        self.life = ExitStack()
        self.life.enter_context(Journal().present(witness.own_facts() | {"is_task": True}))

    def process(self, context):
        function(context)

    def exit(self, context):
        self.life.close()


@shared_task
def plain_task(name):
    Journal().write("fired", name=name)


@shared_task(acks_late=True)
def unacknowledged_task():
    plain_task("unacknowledged")
    time.sleep(600)
