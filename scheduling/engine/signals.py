"""How decisions reach the code that acts on them, which this app does not import."""

from django.dispatch import Signal

#: After the commit, with `deliveries`: these runs need a message on their queue.
runs_queued = Signal()

#: After the commit, with `job_ids`: an order waits for these jobs' resident tasks.
steps_waiting = Signal()

#: Inside the transaction that ends a started run, with `job`, `run`, `outcome` and `retried`.
run_settled = Signal()

#: Inside the transaction that changes a job's state, with `job`, `old_state` and `run` (or None).
job_state_changed = Signal()
