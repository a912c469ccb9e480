import json
from collections.abc import Iterable
from typing import Any

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models
from django.db.models import Q, Value
from django.db.models.functions import Concat, Substr


def keys_of(text: str) -> dict[str, Any]:
    """A damaged revision has none, and must not keep the others from being migrated."""
    try:
        keys = json.loads(text)
    except ValueError:
        return {}
    return keys if isinstance(keys, dict) else {}


def revisions_with(apps: Any, key: str) -> dict[str, dict[str, Any]]:
    """The keys of each revision that sets this one, by digest."""
    texts = apps.get_model("scheduling", "Revision").objects.filter(text__contains=f'"{key}"')
    found = ((digest, keys_of(text)) for digest, text in texts.values_list("digest", "text").iterator())
    return {digest: keys for digest, keys in found if keys.get(key)}


def in_batches(digests: Iterable[str]) -> list[list[str]]:
    listed = list(digests)
    return [listed[begin : begin + 500] for begin in range(0, len(listed), 500)]


def give_roles(apps: Any) -> None:
    runs = apps.get_model("scheduling", "Run").objects
    runs.exclude(step="").update(role="step")
    for digests in in_batches(revisions_with(apps, "order")):
        runs.filter(step="", revision__in=digests).update(role="resident")
    never_sent = Q(trigger="schedule", queue="") | Q(trigger="order", reason="max_instances")
    runs.filter(never_sent, state__in=["skipped", "missed"]).update(role="span")
    waiting = runs.filter(state="pending", line__startswith="task:")
    waiting.update(line=Concat(Value("resident:"), Substr("line", len("task:") + 1)))


def give_timers_reasons(apps: Any) -> None:
    jobs = apps.get_model("scheduling", "Job").objects.exclude(wake_at=None)
    jobs.update(wake_reason="check")
    jobs.filter(resident=True, failures__gt=0).update(wake_reason="backoff")
    for digests in in_batches(revisions_with(apps, "repeat")):
        jobs.filter(revision__in=digests).update(wake_reason="repeat")


def link_requirements(apps: Any) -> None:
    """A name meant the job whose definition had that owner's name, whatever the user is called now."""
    jobs, links = (apps.get_model("scheduling", name).objects for name in ("Job", "Dependency"))
    revisions = revisions_with(apps, "requires")
    for job in (job for digests in in_batches(revisions) for job in jobs.filter(revision__in=digests)):
        keys = revisions[job.revision_id]
        listed = keys["requires"] if isinstance(keys["requires"], list) else []
        for name in {str(needed.get("job")) for needed in listed if isinstance(needed, dict)}:
            owner, slash, bare = name.rpartition("/")
            for target in jobs.filter(name=bare).select_related("revision"):
                target_owner = keys_of(target.revision.text).get("owner") or ""
                if (target_owner == owner) if slash else (target.owner_id == job.owner_id):
                    links.get_or_create(job=job, name=name, defaults={"target": target})


def fill(apps: Any, schema_editor: Any) -> None:
    give_roles(apps)
    give_timers_reasons(apps)
    link_requirements(apps)
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.connection.check_constraints()  # or no table could be altered in this transaction


def drop_pattern_indexes(apps: Any, schema_editor: Any) -> None:
    """On PostgreSQL, Django adds an index for LIKE to each indexed text column. No query uses them."""
    if schema_editor.connection.vendor == "postgresql":
        with schema_editor.connection.cursor() as cursor:
            cursor.execute(
                "SELECT indexrelid::regclass::text FROM pg_index "
                "WHERE indrelid = ANY(%s::regclass[]) "
                "AND strpos(pg_get_indexdef(indexrelid), '_pattern_ops') > 0",
                [[f"scheduling_{table}" for table in ("job", "revision", "token", "duty")]],
            )
            for (name,) in cursor.fetchall():
                cursor.execute(f"DROP INDEX {name}")


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("scheduling", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Dependency",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(help_text="As the definition has it.", max_length=500)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RenameModel(
            old_name="Lease",
            new_name="Duty",
        ),
        migrations.RenameField(model_name="run", old_name="task_id", new_name="resident_id"),
        migrations.AddField(
            model_name="job",
            name="wake_reason",
            field=models.CharField(
                choices=[
                    ("repeat", "Its next run is to start"),
                    ("check", "It may have fewer runs than min_tasks or its orders call for"),
                    ("window", "A window opens"),
                    ("backoff", "A resident died at once, and the next may start only then"),
                ],
                default="",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="revision",
            name="stored_at",
            field=models.DateTimeField(
                default=django.utils.timezone.now, help_text="When a job was last given it."
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="resident_id",
            field=models.BigIntegerField(help_text="The resident within which a step ran.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="role",
            field=models.CharField(
                choices=[
                    ("attempt", "An attempt at a due time or at a person's request"),
                    ("span", "Due times that were passed over"),
                    ("step", "An attempt at an order's step"),
                    ("resident", "A process that holds its job's slots and takes step after step"),
                ],
                default="attempt",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="job",
            name="resident",
            field=models.BooleanField(default=False, help_text="Its steps run within residents."),
        ),
        migrations.AlterField(
            model_name="job",
            name="wake_at",
            field=models.DateTimeField(help_text="The job's timer.", null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="line",
            field=models.CharField(
                default="", help_text="The `Line` in which it is pending.", max_length=220
            ),
        ),
        migrations.AddField(
            model_name="dependency",
            name="job",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="dependencies",
                to="scheduling.job",
            ),
        ),
        migrations.AddField(
            model_name="dependency",
            name="target",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="scheduling.job",
            ),
        ),
        migrations.AddConstraint(
            model_name="dependency",
            constraint=models.UniqueConstraint(fields=("job", "name"), name="dependency_once"),
        ),
        migrations.RunPython(fill),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("wake_at", None), ("wake_reason", "")),
                    models.Q(
                        ("wake_at__isnull", False),
                        ("wake_reason__in", ["repeat", "check", "window", "backoff"]),
                    ),
                    _connector="OR",
                ),
                name="job_timer_has_reason",
            ),
        ),
        migrations.RunPython(drop_pattern_indexes),
    ]
