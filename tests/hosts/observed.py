"""The module `shop.tasks` of the differential test. Each task notes all that it sees, under its id."""

import datetime
import decimal
import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from celery import Task, current_task, shared_task, signals
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from celery.worker.control import inspect_command

#: What names the sender or the moment, and not the task.
UNLIKE = {"origin", "reply_to", "eta", "properties", "argsrepr", "kwargsrepr", "parent_id"}
initialised_in = set()


def see(task_id, event, *facts):
    with Path("seen").open("a") as file:
        file.write(json.dumps([task_id, event, repr(facts).replace(task_id, "ID")]) + "\n")


class Hooked(Task):
    def __call__(self, *args, **kwargs):
        see(self.request.id, "call", self.name, args, kwargs)
        return super().__call__(*args, **kwargs)

    def before_start(self, task_id, args, kwargs):
        see(task_id, "before_start", args, kwargs)

    def on_success(self, value, task_id, args, kwargs):
        see(task_id, "on_success", value)

    def on_retry(self, error, task_id, args, kwargs, info):
        see(task_id, "on_retry", error)

    def on_failure(self, error, task_id, args, kwargs, info):
        see(task_id, "on_failure", error)

    def after_return(self, status, value, task_id, args, kwargs, info):
        see(task_id, "after_return", status, value)


def _listen(name):
    def note(sender, task_id=None, request=None, exception=None, **facts):
        if sender.name.startswith("shop."):
            task_id = task_id or (request or sender.request).id
            see(task_id, name, sender.name, type(exception), facts.get("state"), facts.get("result"))

    getattr(signals, name).connect(note, weak=False)


for _name in ("task_prerun", "task_postrun", "task_success", "task_failure", "task_retry"):
    _listen(_name)


@signals.before_task_publish.connect
def stamp(headers, **_):
    headers["tenant"] = "acme"


@inspect_command()
def timers(state):
    """How many timers the main process keeps for more than a day."""
    return sum(entry.eta > time.monotonic() + 86_400 for entry in state.consumer.hub.timer.queue)


@signals.worker_process_shutdown.connect
def flush(pid, **_):
    Path(f"flushed-{pid}").touch()


@signals.worker_process_init.connect
def initialise(**_):
    initialised_in.add(os.getpid())


task = shared_task(bind=True, base=Hooked)


@task
def look(self, number, word=""):
    request = {name: value for name, value in sorted(vars(self.request).items()) if name not in UNLIKE}
    see(self.request.id, "request", request, current_task.name, os.getpid() in initialised_in)
    Path(f"pid-{self.request.id}").write_text(str(os.getpid()))
    self.update_state(state="HALFWAY", meta={"done": 1})
    see(self.request.id, "state", self.AsyncResult(self.request.id).state)
    return {"twice": 2 * number}


@task
def fail(self):
    raise KeyError("missing")


@task
def retry(self, when=None, price=None, force=False):
    see(self.request.id, "retries", self.request.retries, self.request.tenant)
    if not self.request.retries:
        values = {"when": datetime.date(2027, 3, 1), "price": decimal.Decimal("1.50")}
        raise self.retry(exc=OSError("later"), countdown=0.1, kwargs=values)


@shared_task(bind=True, base=Hooked, autoretry_for=(OSError,), max_retries=2, default_retry_delay=0)
def give_up(self):
    raise OSError(self.request.retries)


@task
def replace(self):
    raise self.replace(successor.s(21))


@task
def successor(self, number):
    return 2 * number


@task
def ignore(self):
    raise Ignore


@task
def reject(self):
    raise Reject("never", requeue=False)


@shared_task(bind=True, base=Hooked, soft_time_limit=0.3)
def soft(self):
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "tidied up"


@task
def soft_by_default(self):
    time.sleep(60)


@shared_task(bind=True, base=Hooked, soft_time_limit=0.3, time_limit=1)
def hard(self):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or Celery's own process might unwind in time
    with suppress(SoftTimeLimitExceeded):
        time.sleep(60)
    time.sleep(60)


@task
def die(self):
    os.kill(os.getpid(), signal.SIGKILL)
