"""The background duties of Beats and workers. Each is one pass, repeated in a thread of its own."""

from scheduling import actions, alerts, pruning
from workers.background import Chore
from workers.rescuer import Rescuer


def of_beat() -> list[Chore]:
    return [
        Chore("rescuing", 1, Rescuer()),
        Chore("actions", 0.5, actions.deliver),
        Chore("alerts", 1, alerts.deliver),
        Chore("overdue", 10, alerts.OverdueWatch()),
        Chore("alert_pruning", 3600, alerts.prune),
        Chore("pruning", 10, pruning.Pruner()),
    ]


def of_worker() -> list[Chore]:
    """Workers deliver alerts too, as a silent Beat cannot."""
    return [Chore("beat_watch", 2, alerts.BeatWatch()), Chore("alerts", 2, alerts.deliver)]
