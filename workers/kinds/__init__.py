"""What each kind of job does: one module for each entry in `scheduling.definitions.KINDS`.

A module may reach what its job names, but it never changes a run. By the kind's traits, it has:

    run(request, context, guard) -> Outcome     in the runner, unless the kind `is_program`
    program(request, launch, start) -> Outcome  in the pool process, if it is
    abort(definition, run_id, holder)           if it `has_session`
"""

import logging
from functools import cache
from importlib import import_module
from typing import Any

from scheduling import registry
from scheduling.definitions import KINDS, JobDefinition
from scheduling.errors import HorologError
from scheduling.models import Run
from scheduling.models.outcomes import Outcome
from workers.kinds.request import Request, reporting
from workers.protocol.messages import Channel
from workers.transport import broker

logger = logging.getLogger(__name__)


def module_of(definition: JobDefinition) -> Any:
    return _module(definition.kind)


@cache
def _module(kind: str) -> Any:
    return import_module(f"{__name__}.{kind}")  # most workers never need them all


def preload() -> None:
    """Import the usual kinds before the forks, which then share them."""
    for kind in ("python", "shell"):
        _module(kind)


def lack(definition: JobDefinition) -> str | None:
    """The code that this worker would need to run the job, if it lacks any."""
    name = definition.python
    if name and name not in registry.registered and not broker.is_user_task(name):
        return f"{name} is not registered. Check that worker's code and its HOROLOG_IMPORTS."
    return None


def perform(request: Request, guard: Channel) -> Outcome:
    """Do a run's work in the runner."""
    kind = module_of(request.definition)
    return reporting(request, lambda context: kind.run(request, context, guard))


def abort_stored(run: Run) -> str:
    """The same as `abort`, for a run whose holder is gone."""
    return "" if run.is_resident else abort(run.definition, run.pk, run.holder)


def abort(definition: JobDefinition, run_id: int, holder: str) -> str:
    """End the run's session on its database server. If that failed, returns why the run lingers."""
    if definition.problem or not KINDS[definition.kind].has_session:
        return ""
    try:
        module_of(definition).abort(definition, run_id, holder)
    except Exception as error:
        cause = error if isinstance(error, HorologError) else type(error).__name__
        logger.warning("abort_failed run=%s error=%s", run_id, cause)
        return f"Its statement may still be running on the server: {cause}"
    return ""
