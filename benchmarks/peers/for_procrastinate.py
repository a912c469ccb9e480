"""Runs a Procrastinate worker with COUNT periodic tasks that are due at the instant DUE."""

import os
import sys
from datetime import UTC, datetime

import procrastinate

from benchmarks.peers import READY
from benchmarks.peers.noting import note

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=os.environ["HOROLOG_DATABASE_URL"]))


@app.task(name="note")
def task(timestamp: int, number: int) -> None:
    note(number, timestamp)


def serve(count: int, due: int, concurrency: int) -> None:
    moment = datetime.fromtimestamp(due, UTC)
    cron = f"{moment.minute} {moment.hour} * * * {moment.second}"
    for number in range(count):
        app.periodic(cron=cron, periodic_id=str(number), task_kwargs={"number": number})(task)
    with app.open():
        app.schema_manager.apply_schema()
    print(READY, flush=True)
    app.run_worker(concurrency=concurrency)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
