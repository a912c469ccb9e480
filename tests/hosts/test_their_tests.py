"""A project's own tests use `scheduling.testing`, with no broker at all."""

from tests.rig.hosts import Host, postgresql

JOBS = """
    import scheduling
    from celery import shared_task
    from django.contrib.auth.models import Group

    @shared_task(bind=True)
    def remind(self, booking):
        if not self.request.retries:
            raise self.retry(countdown=60)
        Group.objects.create(name=f"reminded of {booking}")

    @scheduling.job(name="mail")
    def mail(context):
        print("sending")
        context.emit("email", to="ann@example.com", subject=str(context.due_at), body="Hello")

    @scheduling.job(name="pack")
    class Pack:
        def process(self, context):
            return f"packed {context.order_id}"
"""
TESTS = """
    from datetime import UTC, datetime, timedelta

    import time_machine
    from django.contrib.auth.models import Group
    from django.core import mail
    from django.test import TestCase, TransactionTestCase

    import scheduling
    from scheduling import catalog, testing
    from scheduling.access.audit import Actor
    from scheduling.definitions import Bundle, ChainDefinition, Entry

    NINE = datetime(2040, 3, 1, 9, tzinfo=UTC)

    class Cases:
        def test_a_one_off_and_its_retry(self):
            catalog.define("remind", {"python": "shop.jobs.remind"})
            run_id = scheduling.run("remind", at=NINE, params={"booking": 42})
            self.assertEqual(testing.run_due(at=NINE - timedelta(seconds=1)), [])
            self.assertEqual([(run.pk, run.state) for run in testing.run_due(at=NINE)], [(run_id, "failed")])
            [again] = testing.run_due(at=NINE + timedelta(minutes=1))
            self.assertEqual((again.state, Group.objects.get().name), ("succeeded", "reminded of 42"))

        def test_schedules_under_a_frozen_clock(self):
            with time_machine.travel(NINE.replace(year=2020, hour=8), tick=False) as clock:
                catalog.define("mail", {"python": "mail", "schedule": "0 9 * * *"})
                catalog.define("shell", {"shell": "echo $HOROLOG_DUE_AT; exit 3", "schedule": "0 9 * * *"})
                clock.shift(timedelta(minutes=65))
                runs = [(run.state, str(run.output)) for run in testing.run_due()]
                self.assertEqual(testing.run_due(), [])
            self.assertEqual(runs, [("succeeded", "sending\\n"), ("failed", "2020-03-01T09:00:00+00:00\\n")])
            self.assertEqual(mail.outbox[0].subject, "2020-03-01 09:00:00+00:00")

        def test_orders(self):
            catalog.define("pack", {"python": "pack", "order": True})
            catalog.define("ship", {"shell": "true", "order": True, "min_tasks": 1})
            chain = Entry.read(ChainDefinition, "line", {"steps": [{"job": "pack"}, {"job": "ship"}]})
            catalog.apply(Bundle(chains=[chain]), Actor.local("python"))
            order = scheduling.orders.add("line", "a", start_at=NINE)
            self.assertEqual([run.message for run in testing.run_due(at=NINE)], ["packed a", ""])
            order.refresh_from_db()
            self.assertEqual(order.state, "done")

    class InATransaction(Cases, TestCase):
        pass

    class WithCommits(Cases, TransactionTestCase):
        pass
"""


def test_they_move_the_clock_and_see_jobs_run(tmp_path, postgres_server):
    settings = postgresql(postgres_server.create_database())
    settings += 'CELERY_BROKER_URL = "memory://"\nCELERY_RESULT_BACKEND = "redis://127.0.0.1:1"'
    done = Host(tmp_path, settings, {"shop/jobs.py": JOBS, "shop/tests.py": TESTS}).run(
        "-m", "django", "test"
    )
    assert done.returncode == 0, done.stdout
    assert "Ran 6 tests" in done.stdout
    assert "publish_failed" not in done.stdout
