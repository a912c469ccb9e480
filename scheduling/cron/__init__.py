"""Scheduling as in pg_cron and LightDB: from Python, and from SQL through a schema `cron`.

The rows of that schema are requests. Beat turns them into ordinary jobs, and writes their outcomes back.
"""

from scheduling.cron.calls import schedule, unschedule

__all__ = ["schedule", "unschedule"]
