"""Runs DBOS with COUNT schedules that are due at the instant DUE.

It has its defaults, so no limit on how many run at once: a queue with one is polled only once a second.
"""

import os
import sys
import threading
from datetime import UTC, datetime

from dbos import DBOS

from benchmarks.peers import READY
from benchmarks.peers.noting import note


@DBOS.workflow()
def workflow(due: datetime, number: int) -> None:
    note(number, due.timestamp())


def serve(count: int, due: int) -> None:
    moment = datetime.fromtimestamp(due, UTC)
    keys = {"workflow_fn": workflow, "schedule": f"{moment.second} {moment.minute} {moment.hour} * * *"}
    DBOS(config={"name": "peer", "system_database_url": os.environ["HOROLOG_DATABASE_URL"]})
    DBOS.launch()
    DBOS.apply_schedules([{"schedule_name": f"job-{n}", "context": n, **keys} for n in range(count)])
    print(READY, flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:3]))
