"""Another Django project adds the two apps and names the scheduler class, as docs/install.md tells it to."""

import subprocess
import sys

from celery import Celery

from tests.rig.processes import Process, clean_environment
from tests.rig.servers import Redis
from tests.rig.waiting import wait_for

FILES = {
    "shop/__init__.py": "from shop.celery import app",
    "shop/celery.py": """
from celery import Celery

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
""",
    "shop/settings.py": """
import os

SECRET_KEY = "test"
INSTALLED_APPS = [
    "django.contrib.auth", "django.contrib.contenttypes", "shop",
    "django_celery_beat", "scheduling", "workers",
]
DATABASES = {"default": {
    "ENGINE": "django.db.backends.postgresql", "USER": "postgres", "HOST": "127.0.0.1",
    "PORT": os.environ["SHOP_PORT"], "NAME": os.environ["SHOP_DATABASE"],
}}
CELERY_BROKER_URL = os.environ["SHOP_BROKER"]
CELERY_BEAT_SCHEDULER = "workers.beat.Scheduler"
SHOP_LOGIN = HOROLOG_CONNECTION_SHOP = "postgresql://shop:hush@localhost/shop"
""",
    "shop/tasks.py": """
from pathlib import Path

from celery import shared_task


@shared_task
def note(name):
    Path(name).touch()
""",
    "jobs.toml": """
[jobs.note]
schedule = "FREQ=SECONDLY"
python = "shop.tasks.note"
params = { name = "ran-as-a-job" }
""",
    "prepare.py": """
import sys

import django
from django.core.management import call_command

django.setup()
from django_celery_beat.models import IntervalSchedule, PeriodicTask

call_command("migrate", verbosity=0)
call_command("jobs", "apply", "jobs.toml")
PeriodicTask.objects.create(
    name="note", task="shop.tasks.note", args='["ran-as-a-periodic-task"]',
    interval=IntervalSchedule.objects.create(every=1, period="seconds"),
)
assert "project" not in sys.modules
""",
}


def test_its_own_celery_task_runs_as_a_job_and_as_a_periodic_task(tmp_path, postgres_server):
    (tmp_path / "shop").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    database = postgres_server.create_database().rpartition("/")[2]

    with Redis() as redis:
        env = clean_environment() | {
            "DJANGO_SETTINGS_MODULE": "shop.settings",
            "SHOP_PORT": str(postgres_server.port),
            "SHOP_DATABASE": database,
            "SHOP_BROKER": redis.url,
        }
        subprocess.run([sys.executable, "prepare.py"], env=env, cwd=tmp_path, check=True)

        def celery(command, *flags):
            line = [sys.executable, "-m", "celery", "-A", "shop", command, *flags]
            return Process(line, tmp_path / f"{command}.log", env=env, cwd=tmp_path)

        with celery("beat"), celery("worker", "--concurrency=2"), postgres_server.connect(database) as sql:
            wait_for((tmp_path / "ran-as-a-periodic-task").exists)
            wait_for(lambda: sql.execute("SELECT 1 FROM scheduling_run WHERE state = 'succeeded'").fetchall())
            assert (tmp_path / "ran-as-a-job").exists()
            with Celery(broker=redis.url, set_as_current=False, fixups=[]) as flower:
                [shown] = flower.control.inspect(timeout=60, limit=1).conf().values()
            assert "hush" not in str(shown)
