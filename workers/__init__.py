"""Everything that touches Celery, Redis or a child process.

It leaves every decision to `scheduling.engine`.
"""
