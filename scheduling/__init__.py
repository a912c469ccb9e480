"""What is stored and every decision. Importing this package loads neither Django nor Celery."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scheduling.context import Context
from scheduling.registry import job

if TYPE_CHECKING:
    from scheduling.runs import cancel, run

__all__ = ["Context", "cancel", "job", "run"]


def __getattr__(name: str) -> Any:
    """Load the parts that need Django's models when they are first used."""
    if name in ("cancel", "run"):
        return getattr(import_module("scheduling.runs"), name)
    if name in ("catalog", "cron", "orders", "testing"):
        return import_module(f"scheduling.{name}")
    raise AttributeError(f"module 'scheduling' has no attribute {name!r}")
