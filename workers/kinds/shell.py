"""Shell jobs: their environment, and the parameters that they hand back to an order."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from django.conf import settings

from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome, storable
from workers.kinds.request import Request
from workers.protocol.messages import Launch
from workers.transport import broker

OURS = ("HOROLOG_", "_HOROLOG_", "CELERY_", "FLOWER_", "DJANGO_")
HARMLESS = ("HOROLOG_HOME", "HOROLOG_TIME_ZONE")
LARGEST_RETURN_FILE = 1_000_000


def program(request: Request, launch: Launch, start: Callable[[Launch], Outcome]) -> Outcome:
    """Have `start` run the script. A step also gets a file in which to hand parameters to its order."""
    definition = request.definition
    env = inherited() | launch.env | request.param_variables | request.variables
    argv = [definition.interpreter, "-c", str(definition.shell)]
    launch = replace(launch, env=env, argv=argv, stdin=definition.stdin)
    if not request.step:
        return start(launch)
    with _return_file() as path:
        outcome = start(replace(launch, env=env | {"HOROLOG_RETURN_FILE": str(path)}))
        try:
            return replace(outcome, params=_returned(path))
        except (OSError, ValueError) as error:
            succeeded = outcome.state == RunState.SUCCEEDED
            return Outcome(RunState.FAILED, Reason.RESULT, str(error)) if succeeded else outcome


@cache
def inherited() -> dict[str, str]:
    """The worker's environment less Horolog's secrets, also under a host project's own names."""
    password = settings.DATABASES["default"].get("PASSWORD") or ""
    secrets = {settings.SECRET_KEY, broker.url(), password} - {""}
    in_urls = [f":{text}@" for text in (password, quote(password, safe="")) if text]

    def is_secret(name: str, value: str) -> bool:
        if name in ("USER", "LOGNAME", *HARMLESS):
            return False
        return name.startswith(OURS) or value in secrets or any(part in value for part in in_urls)

    return {name: value for name, value in os.environ.items() if not is_secret(name, value)}


@contextmanager
def _return_file() -> Iterator[Path]:
    with TemporaryDirectory(prefix="horolog-step-", ignore_cleanup_errors=True) as folder:
        (path := Path(folder, "return")).touch()
        yield path


def _returned(path: Path) -> dict[str, str]:
    """The file's NAME=VALUE lines. Raises `ValueError` for anything else."""
    if not path.is_file():
        return {}
    if path.stat().st_size > LARGEST_RETURN_FILE:
        raise ValueError(f"HOROLOG_RETURN_FILE is larger than {LARGEST_RETURN_FILE:,} bytes.")
    params = {}
    for number, line in enumerate(storable(path.read_text("utf-8-sig", "replace")).split("\n"), 1):
        name, equals, value = line.partition("=")
        if name.strip() and equals:
            params[name.strip()] = value
        elif line.strip():
            raise ValueError(f"Line {number} of HOROLOG_RETURN_FILE is not NAME=VALUE: {line[:80]!r}")
    return params
