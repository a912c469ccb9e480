"""Adding the apps, and taking over from django-celery-beat, changes nothing for the project's own tasks."""

from tests.rig.hosts import Host
from tests.rig.servers import Redis
from tests.rig.waiting import wait_for

SETTINGS = """
INSTALLED_APPS += ["django_celery_beat"]
CELERY_TASK_ROUTES = [lambda name, args, *_, **__: {"queue": "gpu"} if args and "gpu" in args[0] else None]
"""


def test_each_task_keeps_its_workers_and_handing_back_undoes_it(tmp_path):
    with Redis() as redis, Host(tmp_path, f"CELERY_BROKER_URL = {redis.url!r}" + SETTINGS) as host:
        host.execute("""
            from django_celery_beat.models import IntervalSchedule, PeriodicTask
            from shop.tasks import note

            call_command("migrate", verbosity=0)
            often = IntervalSchedule.objects.create(every=1, period="seconds")
            for name in ("gpu-row", "plain-row"):
                PeriodicTask.objects.create(name=name, task=note.name, args=f'["{name}"]', interval=often)
            with open("beat.toml", "w") as file:
                call_command("jobs", "import", "django-celery-beat", stdout=file)
                file.write("[classes.reports]\\n[jobs.report]\\nschedule = 'every 1s'\\n")
                file.write("python = 'shop.tasks.note'\\nargs = ['report']\\nprocess_class = 'reports'")
            call_command("jobs", "apply", "beat.toml", "--take-over")
            assert not PeriodicTask.objects.filter(enabled=True).exists()
            note.delay("gpu-task")
            for queue in ("reports", "default"):
                note.apply_async(["stray"], queue=queue)
        """)
        host.start_beat()
        host.start_worker("ordinary")
        wait_for(
            lambda: (
                host.notes().count(("plain-row", "ordinary")) > 1 and ("report", "ordinary") in host.notes()
            )
        )
        assert {name for name, _ in host.notes()} == {"plain-row", "report"}

        host.start_worker("gpu", "--queues=gpu")
        wait_for(lambda: {("gpu-row", "gpu"), ("gpu-task", "gpu")} <= set(host.notes()))

        printed = host.execute("""
            call_command("jobs", "hand-back")
            print([job.name for job in Job.objects.filter(retired_at=None)])
        """)
        assert printed.count("its periodic task fires again") == 2
        assert printed.endswith("['report']\n")
        before = len(host.notes())
        wait_for(
            lambda: all(
                host.notes()[before:].count(note) > 1
                for note in [("gpu-row", "gpu"), ("plain-row", "ordinary")]
            )
        )
        assert set(host.notes()) == {
            ("gpu-row", "gpu"),
            ("gpu-task", "gpu"),
            ("plain-row", "ordinary"),
            ("report", "ordinary"),
        }
