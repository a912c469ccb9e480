"""What runs in Beat: the scheduler's loop, the rescuer, and the resending of lost messages.

It calls the engine and the transport, and starts no job itself.
"""

from workers.beat.scheduler import Scheduler

__all__ = ["Scheduler"]
