"""What is stored and every decision. Importing this package loads neither Django nor Celery."""

from scheduling.context import Context
from scheduling.registry import job

__all__ = ["Context", "job"]
