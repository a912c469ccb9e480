"""How committed decisions reach the workers' transport, which the engine does not import."""

from scheduling.loading import Signal

#: After the commit, with `deliveries`: these runs need a message on their queue.
runs_queued = Signal()
