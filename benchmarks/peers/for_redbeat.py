"""Stores RedBeat's entries for the schedules in a JSON file."""

import json
import sys
from pathlib import Path

from celery.schedules import crontab
from redbeat import RedBeatSchedulerEntry

from benchmarks import peers
from benchmarks.peers.app import app

if __name__ == "__main__":
    for number, (_, minute, hours, _) in enumerate(json.loads(Path(sys.argv[1]).read_text())):
        schedule = crontab(minute=minute, hour=hours, app=app)
        RedBeatSchedulerEntry(f"job-{number}", peers.TASK, schedule, args=[number], app=app).save()
