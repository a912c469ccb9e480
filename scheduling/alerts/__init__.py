"""Tells people of trouble, once for each incident.

The engine calls it; it reads `monitoring`, writes only its own tables, and sends through `outbound`.
"""

from scheduling.alerts.incidents import prune
from scheduling.alerts.reacting import job_stopped, run_ended
from scheduling.alerts.sending import deliver
from scheduling.alerts.watching import BeatWatch, OverdueWatch

__all__ = ["BeatWatch", "OverdueWatch", "deliver", "job_stopped", "prune", "run_ended"]
