"""Redis's slots, with the test standing in for worker and Beat."""

from django.utils import timezone

from scheduling import catalog, operations
from scheduling.access.audit import Actor
from scheduling.engine import claims
from scheduling.models.outcomes import Outcome
from workers.beat.rescuer import Rescuer
from workers.pool import admission


def test_a_rescuer_that_looks_while_a_run_settles_does_not_hold_up_the_next(sqlite_cluster):
    job = catalog.define("j", {"shell": "true"})
    first, second = (operations.run_now(job, Actor("ada", "python")) for _ in range(2))
    run = admission.admit(first.pk, "default", "first", guard_pid=0).run
    admission.free_slots(run.holder)
    Rescuer()(timezone.now())
    claims.settle(run, Outcome("succeeded"), timezone.now(), timezone.now())
    assert admission.admit(second.pk, "default", "second", guard_pid=0)
