"""The background duties of Beats and workers. Each is one pass, repeated in a thread of its own."""

from scheduling import actions, pruning
from workers.background import Chore
from workers.rescuer import Rescuer


def of_beat() -> list[Chore]:
    return [
        Chore("rescuing", 1, Rescuer()),
        Chore("actions", 0.5, actions.deliver),
        Chore("pruning", 10, pruning.Pruner()),
    ]


def of_worker() -> list[Chore]:
    return []
