"""Stores what a run has printed so far."""

from scheduling.models import Output
from scheduling.models.outcomes import storable


def store(run_id: int, head: str, cut: int, tail: str) -> None:
    """A late heartbeat may bring an earlier state, so only a longer one is written."""
    values = {"head": storable(head), "cut": cut, "tail": storable(tail), "end": len(head) + cut + len(tail)}
    shorter = Output.objects.filter(run=run_id, end__lt=values["end"])
    if not shorter.update(**values):
        Output.objects.bulk_create([Output(run_id=run_id, **values)], ignore_conflicts=True)
        shorter.update(**values)
