"""Shell jobs: their environment, and the parameters that they hand back to an order."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from django.conf import settings

from scheduling.models.outcomes import storable
from workers.transport import broker

OURS = ("HOROLOG_", "_HOROLOG_", "CELERY_", "FLOWER_", "DJANGO_")
HARMLESS = ("HOROLOG_HOME", "HOROLOG_TIME_ZONE")
LARGEST_RETURN_FILE = 1_000_000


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
def return_file() -> Iterator[Path]:
    with TemporaryDirectory(prefix="horolog-step-", ignore_cleanup_errors=True) as folder:
        (path := Path(folder, "return")).touch()
        yield path


def returned(path: Path) -> dict[str, str]:
    """Its NAME=VALUE lines. Raises `ValueError` for anything else."""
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
