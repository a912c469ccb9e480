"""For HOROLOG_IMPORTS: while the journal's flag `doubling` is up, every message is published twice."""

from django.dispatch import receiver

from scheduling.engine.core import signals
from tests.faults.witness import Journal
from workers.transport import dispatch


@receiver(signals.runs_queued)
def publish_a_copy(deliveries, **_):
    if (journal := Journal()).has_flag("doubling"):
        dispatch.publish(deliveries)
        journal.write("doubled", count=len(deliveries))
