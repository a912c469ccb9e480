"""The buttons of a run that has undecided outer actions."""

from functools import partial

from scheduling.admin.buttons import Button
from scheduling.models import Run
from scheduling.operations import actions


def _has_undecided(run: Run) -> bool:
    return actions.undecided(run).exists()


DECISIONS = (
    Button(
        "send_actions",
        "Send its undecided actions",
        "Asked to send the undecided actions",
        "change_job",
        partial(actions.decide, send=True),
        _has_undecided,
        question="Send them only if you have seen in the job's database that their work was committed.",
        in_bulk=False,
    ),
    Button(
        "discard_actions",
        "Discard its undecided actions",
        "Discarded the undecided actions",
        "change_job",
        partial(actions.decide, send=False),
        _has_undecided,
        question="They will never be sent.",
        in_bulk=False,
        tone="danger",
    ),
)
