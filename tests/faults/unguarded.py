"""For HOROLOG_IMPORTS: Horolog with two of its guards taken out, to show that the checker notices."""

from scheduling import claiming
from workers import heartbeats

claiming.is_claimable = lambda run, queue: True  # a second message starts a running run again
heartbeats.SAFE_SHARE = 1000  # a job outlives its lease
