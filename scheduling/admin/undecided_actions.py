"""The buttons of a run that has undecided or failed outer actions."""

from functools import partial

from scheduling.access.users import User
from scheduling.admin.buttons import Button
from scheduling.models import Run
from scheduling.models.outbox import OutboxState
from scheduling.operations import actions


def _has_undecided(run: Run) -> bool:
    return actions.undecided(run).exists()


def _sending(run: Run, user: User) -> str:
    advice = " Do that only if you have seen in the job's database that their work was committed."
    is_in_doubt = run.actions.filter(state=OutboxState.UNDECIDED).exists()
    return f"{actions.undecided(run).count():,} action(s) are sent.{advice if is_in_doubt else ''}"


def _discarding(run: Run, user: User) -> str:
    return f"{actions.undecided(run).count():,} action(s) will never be sent."


DECISIONS = (
    Button(
        "send_actions",
        "Send its unsent actions",
        "Asked to send the unsent actions",
        ("change_job",),
        partial(actions.decide, send=True),
        _sending,
        _has_undecided,
    ),
    Button(
        "discard_actions",
        "Discard its unsent actions",
        "Discarded the unsent actions",
        ("change_job",),
        partial(actions.decide, send=False),
        _discarding,
        _has_undecided,
        tone="danger",
    ),
)
