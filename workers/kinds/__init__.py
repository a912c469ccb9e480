"""What each kind of job does. `perform` runs in the child; `abort` cleans up after one that was killed."""

import logging
from importlib import import_module

from scheduling.errors import HorologError
from scheduling.models import Run
from scheduling.models.outcomes import Outcome
from workers.kinds import python
from workers.kinds.request import Request, reporting
from workers.protocol.messages import Channel

logger = logging.getLogger(__name__)


def perform(request: Request, guard: Channel) -> Outcome:
    if request.definition.python:
        return python.run(request, guard)
    kind = import_module(f"workers.kinds.{request.definition.kind}")  # most workers never need them all
    return reporting(request, lambda context: kind.run(request.definition, context, request.trusted))


def abort(run: Run) -> str:
    """End the run's statement on its database server. Returns a remark for its record if that failed."""
    if run.definition.connection and not run.is_resident_task:
        try:
            import_module("workers.kinds.sql").abort(run.definition, run.pk, run.holder)
        except Exception as error:
            cause = error if isinstance(error, HorologError) else type(error).__name__
            logger.warning("abort_failed run=%s error=%s", run.pk, cause)
            return f"Its statement may still be running on the server: {cause}"
    return ""
