import json
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db import migrations, models
from django.db.models import Min, Q
from django.utils import timezone

from scheduling.rules import RuleError, parse_zone


def note_zones(apps: Any) -> None:
    """A damaged revision has no zone, and must not keep the others from being migrated."""
    jobs = apps.get_model("scheduling", "Job").objects
    together: dict[tuple[str, int | None], list[int]] = {}
    for key, due, text in jobs.values_list("pk", "next_due_at", "revision__text").iterator():
        with suppress(ValueError, KeyError, TypeError, RuleError):
            zone = str(json.loads(text)["timezone"])
            offset = int(due.astimezone(parse_zone(zone)).utcoffset().total_seconds()) if due else None
            together.setdefault((zone[:100], offset), []).append(key)
    for (zone, offset), ids in together.items():
        for begin in range(0, len(ids), 500):
            jobs.filter(pk__in=ids[begin : begin + 500]).update(zone=zone, due_offset=offset)


def note_the_past(apps: Any) -> None:
    """Nothing says when Beats were at work so far, so they count as having been all along."""
    first, now = (
        apps.get_model("scheduling", "Job").objects.aggregate(at=Min("created_at"))["at"],
        timezone.now(),
    )
    if first and first < now:
        apps.get_model("scheduling", "Stretch").objects.create(began_at=first, ended_at=now)


def grant_locks(apps: Any) -> None:
    """Each lock gets a group of those who own or share a job that takes it, so that nobody else gains."""
    users = apps.get_model(settings.AUTH_USER_MODEL)._default_manager
    for lock in apps.get_model("scheduling", "Lock").objects.all():
        jobs = lock.jobs.filter(retired_at=None)
        members = users.filter(Q(pk__in=jobs.values("owner")) | Q(groups__in=jobs.values("groups")))
        if members.exists():
            name = f"Horolog lock {lock.pk}: {lock.name}"[:150]
            group, _ = apps.get_model("auth", "Group").objects.get_or_create(name=name)
            apps.get_model("scheduling", "Grant").objects.create(group=group, kind="lock", name=lock.name)
            for member in members.distinct():
                member.groups.add(group)


def fill(apps: Any, schema_editor: Any) -> None:
    note_zones(apps)
    note_the_past(apps)
    grant_locks(apps)
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.connection.check_constraints()  # or no index could be made in this transaction


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0003_incidents"),
    ]

    operations = [
        migrations.CreateModel(
            name="Stretch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("began_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveConstraint(
            model_name="run",
            name="run_once_per_due_time",
        ),
        migrations.RemoveIndex(
            model_name="run",
            name="run_locking",
        ),
        migrations.AddField(
            model_name="job",
            name="told_without_output",
            field=models.JSONField(
                null=True, help_text="The names in `alert` that someone added who may not read output."
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="due_offset",
            field=models.IntegerField(
                help_text="The zone's offset that next_due_at was worked out by.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="zone",
            field=models.CharField(default="", max_length=100),
        ),
        migrations.AddField(
            model_name="node",
            name="skew",
            field=models.DurationField(help_text="How far its host's clock is ahead.", null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="zone_edition",
            field=models.CharField(default="", help_text="How new its time zone rules are.", max_length=50),
        ),
        migrations.AddField(
            model_name="run",
            name="misdated",
            field=models.BooleanField(default=False, help_text="It was written while the clock was ahead."),
        ),
        migrations.AlterField(
            model_name="grant",
            name="kind",
            field=models.CharField(
                choices=[
                    ("connection", "Connection"),
                    ("secret", "Secret"),
                    ("channel", "Alert channel"),
                    ("class", "Process class"),
                    ("lock", "Lock"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="incident",
            name="kind",
            field=models.CharField(
                choices=[
                    ("no_beat", "No Beat"),
                    ("no_worker", "No worker"),
                    ("database", "The database refuses"),
                    ("redis", "Redis refuses"),
                    ("clock", "A clock is wrong"),
                    ("misdated", "A clock was wrong"),
                    ("undelivered", "Alerts are not delivered"),
                    ("calendar", "A calendar runs out"),
                    ("stopped", "Stopped"),
                    ("failing", "Failing"),
                    ("lost", "Lost"),
                    ("interrupted", "Interrupted"),
                    ("overdue", "Behind"),
                    ("suspended", "Order suspended"),
                    ("order_failed", "Order failed"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="job",
            name="accounted_until",
            field=models.DateTimeField(
                db_index=True, help_text="No due time up to this one is planned again."
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="reason",
            field=models.CharField(
                choices=[
                    ("new", "Not yet considered"),
                    ("delay", "Its time has not come"),
                    ("retry", "Waiting to try again"),
                    ("max_instances", "The job is at max_instances"),
                    ("max_processes", "The class is at max_processes"),
                    ("max_backlog", "The backlog is full"),
                    ("lock", "A lock is taken"),
                    ("slot", "Redis gave no slot"),
                    ("task", "Waiting for a resident task"),
                    ("old_definition", "An earlier definition still runs"),
                    ("window", "Outside the job's windows"),
                    ("requires", "A required job has not succeeded"),
                    ("paused", "The job is paused"),
                    ("stopped", "The job is stopped"),
                    ("class_paused", "The class is paused"),
                    ("retired", "The job was retired"),
                    ("redefined", "The job's new definition has no use for it"),
                    ("replaced", "A newer due time took its place"),
                    ("outage", "No scheduler was running"),
                    ("start_deadline", "It could not start in time"),
                    ("clock", "A wrong clock made it"),
                    ("no_code", "The worker lacks the job's code"),
                    ("grant", "The owner lacks a grant"),
                    ("exit_code", "Exit status other than 0"),
                    ("exception", "An exception"),
                    ("error_log", "An error was logged"),
                    ("result", "It reported failure"),
                    ("declined", "The step declined the order"),
                    ("too_large", "Its parameters are too large"),
                    ("signal", "A signal"),
                    ("timeout", "The timeout"),
                    ("person", "A person"),
                    ("shutdown", "The worker shut down"),
                    ("worker_died", "Its worker process died"),
                    ("silent", "No heartbeat"),
                ],
                default="",
                max_length=20,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("locks__isnull", False)),
                fields=["state", "placed_at"],
                name="run_locking",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("misdated", False), ("trigger", "schedule")),
                fields=("job", "due_at"),
                name="run_once_per_due_time",
            ),
        ),
        migrations.RunPython(fill),
    ]
