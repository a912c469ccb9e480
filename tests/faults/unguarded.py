"""For HOROLOG_IMPORTS: Horolog with two of its guards taken out, to show that the checker notices."""

from scheduling import claiming
from workers import heartbeats

# A second message starts a running run again.
claiming._DELIVERED = claiming._DELIVERED.replace("'queued'", "'queued', 'running'")
claiming.is_claimable = lambda run, queue: True

# A job outlives its lease.
heartbeats.SAFE_SHARE = 1000
