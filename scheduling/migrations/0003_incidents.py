from datetime import timedelta
from typing import Any

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models
from django.db.models import Exists, F, OuterRef, Subquery
from django.utils import timezone

GRAVEST_FIRST = ["stopped", "failing", "lost"]


def rekey(apps: Any) -> None:
    """A job could have several open incidents. Its gravest stays open."""
    incidents, now = apps.get_model("scheduling", "Incident").objects, timezone.now()
    kept = set()
    found = incidents.select_related("job")
    for incident in sorted(found, key=lambda each: [*GRAVEST_FIRST, each.kind].index(each.kind)):
        job, alert = incident.job, incident.alerts.order_by("pk").first()
        incident.key = f"job:{job.pk}" if job else f"{incident.kind}:{incident.key or 'Beat'}"
        incident.message = alert.subject.removeprefix("Horolog: ") if alert else ""
        if not incident.closed_at:
            if incident.key in kept or (job and job.retired_at):
                incident.closed_at = now
            kept.add(incident.key)
            if incident.kind == "stopped" and job.state == "stopped":
                incident.message = f"It was stopped: {job.reason}"
            elif incident.kind == "stopped":
                incident.acknowledged_at, incident.acknowledged_by = now, "whoever resumed it"
        incident.save()


def open_the_untold(apps: Any) -> None:
    """Trouble without a recipient had no incident, and only `status` knew of it."""
    incidents, jobs, orders, runs = (
        apps.get_model("scheduling", name).objects for name in ("Incident", "Job", "Order", "Run")
    )
    now = timezone.now()

    def add(key: str, **values: Any) -> None:
        incidents.get_or_create(key=key, closed_at=None, defaults={"opened_at": now, **values})

    for job in jobs.filter(state="stopped"):
        add(f"job:{job.pk}", kind="stopped", job=job, message=f"It was stopped: {job.reason}")
    lost = runs.filter(state="lost", finished_at__gt=now - timedelta(days=1), job__retired_at=None)
    lost = lost.exclude(trigger="task").exclude(Exists(runs.filter(job=OuterRef("job"), finished_at=None)))
    for run in lost.exclude(job__last_success_at__gt=F("finished_at")):
        message = f"Run {run.pk} was lost. {run.message}"
        add(f"job:{run.job_id}", kind="lost", job_id=run.job_id, run_id=run.pk, message=message)
    last_outcome = Subquery(runs.filter(order=OuterRef("pk")).order_by("-pk").values("state")[:1])
    by_error = ["failed", "timed_out", "killed", "interrupted", "lost"]
    for order in orders.filter(state="suspended").alias(outcome=last_outcome).filter(outcome__in=by_error):
        add(f"order:{order.pk}", kind="suspended", order=order, message=order.reason)
    jobs.filter(pk__in=incidents.filter(closed_at=None).values("job")).update(alerted=True)


def start_debts(apps: Any) -> None:
    runs = apps.get_model("scheduling", "Run").objects.filter(finished_at=None, role__in=["attempt", "step"])
    owed = runs.exclude(trigger="task").exclude(
        reason__in=["new", "delay", "window", "paused", "class_paused"]
    )
    jobs = apps.get_model("scheduling", "Job").objects.filter(state="active", process_class__paused=False)
    jobs.filter(pk__in=owed.values("job")).update(owed_since=timezone.now())


def fill(apps: Any, schema_editor: Any) -> None:
    rekey(apps)
    open_the_untold(apps)
    start_debts(apps)
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.connection.check_constraints()  # or no table could be altered in this transaction


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("scheduling", "0002_roles_links_and_versions"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="alert",
            name="alert_once",
        ),
        migrations.RemoveConstraint(
            model_name="incident",
            name="incident_open_once",
        ),
        migrations.AddField(
            model_name="alert",
            name="raised",
            field=models.PositiveIntegerField(default=1, help_text="The incident's count at the time."),
        ),
        migrations.AddField(
            model_name="alert",
            name="reached",
            field=models.JSONField(
                help_text="Digests of the channel's targets that already have it.", null=True
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="thread",
            field=models.CharField(default="", max_length=32),
        ),
        migrations.AddField(
            model_name="incident",
            name="acknowledged_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="acknowledged_by",
            field=models.CharField(default="", max_length=255),
        ),
        migrations.AddField(
            model_name="incident",
            name="message",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="incident",
            name="muted",
            field=models.BooleanField(
                default=False, help_text="More trouble of its kind does not raise it again."
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="order",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="incidents",
                to="scheduling.order",
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="raised",
            field=models.PositiveIntegerField(default=1, help_text="How often people were called."),
        ),
        migrations.AddField(
            model_name="incident",
            name="run_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="withheld",
            field=models.BooleanField(
                default=False,
                help_text="The operators were told of the outage that explains it, and not of it.",
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="owed_since",
            field=models.DateTimeField(help_text="Since when work has waited for a success.", null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="problem",
            field=models.TextField(default="", help_text="Why it cannot do its work now."),
        ),
        migrations.AddField(
            model_name="node",
            name="working_at",
            field=models.DateTimeField(help_text="When it last reported no problem.", null=True),
        ),
        migrations.AlterField(
            model_name="incident",
            name="key",
            field=models.CharField(
                help_text="What it is about, such as job:7 or no_worker:default.", max_length=600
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
        migrations.RunPython(fill),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["thread"], name="alert_thread"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("owed_since__isnull", False)),
                fields=["owed_since"],
                name="job_owed_since",
            ),
        ),
        migrations.AddConstraint(
            model_name="alert",
            constraint=models.UniqueConstraint(
                fields=("incident", "recipient", "raised", "recovery"), name="alert_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="incident",
            constraint=models.UniqueConstraint(
                condition=models.Q(("closed_at", None)), fields=("key",), name="incident_open_once"
            ),
        ),
    ]
