"""Runs APScheduler on a PostgreSQL job store; or, given a JSON file of schedules, fills that store."""

import json
import os
import pickle
import sys
from pathlib import Path

from apscheduler.events import EVENT_SCHEDULER_STARTED
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.schedulers.blocking import BlockingScheduler
from apscheduler.triggers.cron import CronTrigger

from benchmarks.peers.app import announce, app, publish

# With the default of one second it would drop nearly all of a burst.
OPTIONS = {"job_defaults": {"misfire_grace_time": None}, "timezone": "UTC"}


def fill(store: SQLAlchemyJobStore, path: Path) -> None:
    """The rows that `add_job` would write, without a commit for each."""
    in_memory = BackgroundScheduler(**OPTIONS)
    in_memory.start(paused=True)
    rows = []
    for number, (second, minute, hours, zone) in enumerate(json.loads(path.read_text())):
        trigger = CronTrigger(second=second, minute=minute, hour=hours, timezone=zone)
        job = in_memory.add_job(publish, trigger, args=[number], id=f"job-{number}")
        state = pickle.dumps(job.__getstate__(), store.pickle_protocol)
        rows.append({"id": job.id, "next_run_time": job.next_run_time.timestamp(), "job_state": state})
    store.start(in_memory, "filled")
    with store.engine.begin() as connection:
        connection.execute(store.jobs_t.insert(), rows)


def serve(store: SQLAlchemyJobStore) -> None:
    app.finalize()  # now, and not in the burst
    scheduler = BlockingScheduler(jobstores={"default": store}, **OPTIONS)
    scheduler.add_listener(lambda _: announce(), EVENT_SCHEDULER_STARTED)
    scheduler.start()


if __name__ == "__main__":
    jobs = SQLAlchemyJobStore(os.environ["HOROLOG_DATABASE_URL"].replace("://", "+psycopg://"))
    if sys.argv[1:]:
        fill(jobs, Path(sys.argv[1]))
    else:
        serve(jobs)
