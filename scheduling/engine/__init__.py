"""The only code that changes the state of a run, a job or an order.

It checks no permission and touches neither Celery nor Redis; what they must do, it announces in `signals`.
"""

from scheduling.engine.core.committing import transaction

__all__ = ["transaction"]
