"""The background duties of Beats and workers. Each is one pass, repeated in a thread of its own."""

from scheduling import actions, alerts
from scheduling.engine import pruner
from workers.background import Chore
from workers.beat.rescuer import Rescuer


def of_beat() -> list[Chore]:
    return [
        Chore("rescuing", 1, Rescuer()),
        Chore("actions", 0.5, actions.deliver),
        Chore("alerts", 1, alerts.deliver),
        Chore("overdue", 10, alerts.OverdueWatch()),
        Chore("alert_pruning", 3600, alerts.prune),
        Chore("pruning", 10, pruner.Pruner()),
    ]


def of_worker() -> list[Chore]:
    """Workers deliver alerts too, as a silent Beat cannot."""
    return [Chore("beat_watch", 2, alerts.BeatWatch()), Chore("alerts", 2, alerts.deliver)]
