"""Tells people of trouble, once for each incident. Importing it connects the receivers in `reacting`."""

from scheduling.alerts import reacting
from scheduling.alerts.incidents import prune
from scheduling.alerts.sending import deliver
from scheduling.alerts.watching import BeatWatch, OverdueWatch

__all__ = ["BeatWatch", "OverdueWatch", "deliver", "prune", "reacting"]
