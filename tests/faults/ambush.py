"""For a Beat's HOROLOG_IMPORTS: it kills or freezes itself at the worst moment, when a flag says so."""

import os
import signal
from contextlib import suppress

from django.db import OperationalError

from scheduling.engine.core import planner
from scheduling.engine.core.transitions import Transaction
from tests.faults.witness import Journal
from workers import background

background.DATABASE_CALL_SECONDS = 3  # shortened, like the lease
plan_jobs, announce = planner.plan_jobs, Transaction.announce


def spring(flag, number):
    with suppress(FileNotFoundError):
        Journal().lower_flag(flag)  # only one Beat can
        os.kill(os.getpid(), number)


def plan_and_spring(tx, jobs, **options):
    plan_jobs(tx, jobs, **options)
    if jobs:
        spring("freeze-before-commit", signal.SIGSTOP)
        try:
            spring("terminate-in-a-query", signal.SIGTERM)
        except SystemExit as error:
            raise OperationalError("another command is already in progress") from error
    if len(jobs) >= 50:
        spring("die-before-commit", signal.SIGKILL)


def spring_and_announce(tx):
    if len(tx._queued) >= 50:
        spring("die-before-publishing", signal.SIGKILL)
    announce(tx)


planner.plan_jobs, Transaction.announce = plan_and_spring, spring_and_announce
