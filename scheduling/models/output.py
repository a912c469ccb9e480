"""What a run has printed so far."""

from django.db import models

from scheduling.models.outcomes import storable
from scheduling.models.run import Run


class Output(models.Model):
    """The beginning and the end of what a run printed; `cut` characters between them are gone."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="output")
    head = models.TextField(default="")
    cut = models.BigIntegerField(default=0)
    tail = models.TextField(default="")
    end = models.BigIntegerField(
        default=0, help_text="The position from which `since` gives what comes next."
    )

    def __str__(self) -> str:
        return self.since(0)

    def since(self, position: int) -> str:
        tail_begins = len(self.head) + self.cut
        unseen = tail_begins - max(position, len(self.head))
        mark = f"\n[... {unseen:,} characters cut ...]\n" if unseen > 0 else ""
        return self.head[position:] + mark + self.tail[max(position - tail_begins, 0) :]


def store(run_id: int, head: str, cut: int, tail: str) -> None:
    """Store a run's output, unless more of it is stored already: a late heartbeat may bring less."""
    values = {"head": storable(head), "cut": cut, "tail": storable(tail), "end": len(head) + cut + len(tail)}
    shorter = Output.objects.filter(run=run_id, end__lt=values["end"])
    if not shorter.update(**values):
        Output.objects.bulk_create([Output(run_id=run_id, **values)], ignore_conflicts=True)
        shorter.update(**values)
