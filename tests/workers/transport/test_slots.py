"""Redis's slots, with the test standing in for worker and Beat."""

from django.utils import timezone

from scheduling import catalog, operations
from scheduling.access.audit import Actor
from scheduling.models import Run
from scheduling.models.outcomes import Outcome
from tests.rig import standing_in
from workers.beat.rescuer import Rescuer
from workers.transport import slots


def test_a_rescuer_that_looks_while_a_run_settles_does_not_hold_up_the_next(sqlite_cluster):
    job = catalog.define("j", {"shell": "true"})
    first, second = (operations.run_now(job, Actor("ada", "python")) for _ in range(2))
    run = Run.objects.get(pk=standing_in.admit(first).run_id)
    slots.free([run.holder])
    Rescuer()(timezone.now())
    standing_in.settle(run, Outcome("succeeded"))
    assert standing_in.admit(second)
