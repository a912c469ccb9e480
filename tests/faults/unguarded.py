"""For HOROLOG_IMPORTS: Horolog with two of its guards taken out, to show that the checker notices."""

from scheduling.engine import claims
from workers.pool import heartbeats

# A second message starts a running run again.
claims._DELIVERED = claims._DELIVERED.replace("'queued'", "'queued', 'running'")
claims.is_claimable = lambda run, queue: True

# A job outlives its lease.
heartbeats.SAFE_SHARE = 1000
