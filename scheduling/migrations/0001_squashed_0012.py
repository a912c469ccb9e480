from typing import Any

import django.db.models.deletion
import django.db.models.functions.comparison
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


def leave_out_pattern_indexes(apps: Any, schema_editor: Any) -> None:
    """On PostgreSQL, Django adds an index for LIKE to each indexed text column. No query uses them."""
    schema_editor.deferred_sql[:] = [
        sql for sql in schema_editor.deferred_sql if "_pattern_ops" not in str(sql)
    ]


def keep_the_first_name_of_a_key(apps: Any, schema_editor: Any) -> None:
    """`Duty` began as `Lease`, and PostgreSQL does not rename a key with its table."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("ALTER INDEX scheduling_duty_pkey RENAME TO scheduling_lease_pkey")


class Migration(migrations.Migration):
    """Makes the tables of an empty database in one step. Any other database takes the replaced migrations."""

    replaces = [
        ("scheduling", "0001_initial"),
        ("scheduling", "0002_roles_links_and_versions"),
        ("scheduling", "0003_incidents"),
        ("scheduling", "0004_clocks_and_lock_grants"),
        ("scheduling", "0005_one_offs_batches_operating_and_cron"),
        ("scheduling", "0006_pieces_of_work_and_gaps"),
        ("scheduling", "0007_stalls_and_held_jobs"),
        ("scheduling", "0008_sources_and_order_progress"),
        ("scheduling", "0009_jobs_without_alerted"),
        ("scheduling", "0010_periods_and_polling"),
        ("scheduling", "0011_approvals"),
        ("scheduling", "0012_runs_out_of_the_ordinary"),
    ]

    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Revision",
            fields=[
                ("digest", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("text", models.TextField()),
                (
                    "stored_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="When a job was last given it."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ApprovalMail",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                            ("undecided", "Undecided"),
                            ("discarded", "Discarded"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("next_attempt_at", models.DateTimeField(default=django.utils.timezone.now, null=True)),
                ("last_error", models.TextField(default="")),
                ("delivered_at", models.DateTimeField(null=True)),
                ("address", models.TextField()),
                ("subject", models.TextField()),
                ("body", models.TextField()),
                ("created_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("state", "pending")),
                        fields=["next_attempt_at"],
                        name="approvalmail_pending",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Calendar",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "source",
                    models.TextField(default="", editable=False, help_text="The file that last defined it."),
                ),
                ("keys", models.JSONField(editable=False)),
            ],
            options={
                "ordering": ["name"],
                "constraints": [models.UniqueConstraint(fields=("name",), name="calendar_name_unique")],
            },
        ),
        migrations.CreateModel(
            name="CronDatabase",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("connection", models.CharField(max_length=200)),
                (
                    "token",
                    models.CharField(
                        help_text="Its schema has the same, while it is ours to serve.", max_length=32
                    ),
                ),
                (
                    "turn",
                    models.BigIntegerField(
                        default=0, help_text="Counts the transactions that have applied its rows."
                    ),
                ),
                ("problem", models.TextField(default="", help_text="Why Beat cannot serve it now.")),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("connection",), name="cron_database_once")],
            },
        ),
        migrations.CreateModel(
            name="CronOutcome",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("connection", models.CharField(max_length=200)),
                ("details", models.JSONField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["connection", "id"], name="cron_outcome_next")],
            },
        ),
        migrations.CreateModel(
            name="Drain",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                ("by", models.CharField(max_length=255)),
                ("at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("name",), name="drain_once")],
            },
        ),
        migrations.CreateModel(
            name="Duty",
            fields=[
                ("name", models.CharField(max_length=50, primary_key=True, serialize=False)),
                ("holder", models.CharField(max_length=32)),
                ("expires_at", models.DateTimeField()),
                ("notes", models.JSONField(default=dict, help_text="What the next holder needs to know.")),
            ],
        ),
        migrations.CreateModel(
            name="Grant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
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
                ("name", models.CharField(max_length=200)),
                (
                    "group",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="horolog_grants",
                        to="auth.group",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("kind", "name", "group"), name="grant_unique")
                ],
            },
        ),
        migrations.CreateModel(
            name="Lock",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "source",
                    models.TextField(default="", editable=False, help_text="The file that last defined it."),
                ),
                ("max_shared", models.PositiveIntegerField(blank=True, null=True)),
            ],
            options={
                "ordering": ["name"],
                "constraints": [models.UniqueConstraint(fields=("name",), name="lock_name_unique")],
            },
        ),
        migrations.CreateModel(
            name="ProcessClass",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "source",
                    models.TextField(default="", editable=False, help_text="The file that last defined it."),
                ),
                ("queue", models.CharField(max_length=200)),
                ("max_processes", models.PositiveIntegerField(blank=True, null=True)),
                ("paused", models.BooleanField(default=False, editable=False)),
                ("reason", models.TextField(default="", editable=False)),
                ("paused_until", models.DateTimeField(editable=False, null=True)),
                ("dedicated", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name_plural": "process classes",
                "ordering": ["name"],
                "constraints": [models.UniqueConstraint(fields=("name",), name="class_name_unique")],
            },
        ),
        migrations.CreateModel(
            name="Maintenance",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("begins_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField(null=True)),
                ("reason", models.TextField(default="")),
                ("by", models.CharField(max_length=255)),
                (
                    "restored_at",
                    models.DateTimeField(
                        help_text="When the database was found to have gone back.", null=True
                    ),
                ),
                ("restored_up_to", models.BigIntegerField(default=0, help_text="The last run then.")),
                (
                    "skips_up_to",
                    models.BigIntegerField(
                        help_text="If it was ended with skip: the last run then.", null=True
                    ),
                ),
                (
                    "unseen_since",
                    models.DateTimeField(
                        help_text="The earliest time that no Beat had seen to when a person began it.",
                        null=True,
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "maintenance",
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("role", models.CharField(choices=[("beat", "Beat"), ("worker", "Worker")], max_length=10)),
                ("name", models.CharField(max_length=255)),
                ("host", models.CharField(max_length=255)),
                ("pid", models.IntegerField()),
                ("queues", models.JSONField(default=list)),
                ("concurrency", models.PositiveIntegerField(default=0)),
                ("started_at", models.DateTimeField()),
                ("seen_at", models.DateTimeField()),
                ("problem", models.TextField(default="", help_text="Why it cannot do its work now.")),
                (
                    "working_at",
                    models.DateTimeField(help_text="When it last reported no problem.", null=True),
                ),
                ("skew", models.DurationField(help_text="How far its host's clock is ahead.", null=True)),
                (
                    "zone_edition",
                    models.CharField(default="", help_text="How new its time zone rules are.", max_length=50),
                ),
                (
                    "folders",
                    models.JSONField(
                        default=dict, help_text="By the id of each chain that it watches: any fault."
                    ),
                ),
                ("version", models.CharField(default="", max_length=50)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("role", "host", "pid"), name="node_unique")],
                "verbose_name": "host",
            },
        ),
        migrations.CreateModel(
            name="Stall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "token",
                    models.CharField(help_text="Tells two processes of one name apart.", max_length=32),
                ),
                ("node", models.CharField(max_length=255)),
                ("loops", models.TextField(help_text="Their names, with what is wrong.")),
                ("seen_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("token",), name="stall_once")],
            },
        ),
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
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "source",
                    models.TextField(default="", editable=False, help_text="The file that last defined it."),
                ),
                ("title", models.CharField(blank=True, default="", max_length=500)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("shell", "shell"),
                            ("python", "python"),
                            ("sql", "sql"),
                            ("procedure", "procedure"),
                            ("http", "http"),
                        ],
                        max_length=20,
                    ),
                ),
                ("resident", models.BooleanField(default=False, help_text="Its steps run within residents.")),
                ("min_tasks", models.PositiveIntegerField(default=0)),
                ("listed", models.BooleanField(default=True)),
                ("created_at", models.DateTimeField()),
                ("retired_at", models.DateTimeField(null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("active", "Active"),
                            ("paused", "Paused"),
                            ("stopped", "Stopped"),
                            ("finished", "Finished"),
                        ],
                        default="active",
                        max_length=20,
                    ),
                ),
                ("reason", models.TextField(default="")),
                ("paused_until", models.DateTimeField(null=True)),
                ("next_due_at", models.DateTimeField(null=True)),
                (
                    "accounted_until",
                    models.DateTimeField(
                        db_index=True, help_text="No due time up to this one is planned again."
                    ),
                ),
                (
                    "passed_over_id",
                    models.BigIntegerField(help_text="The run that a further skip may join.", null=True),
                ),
                ("wake_at", models.DateTimeField(help_text="The job's timer.", null=True)),
                (
                    "pruned_until",
                    models.DateTimeField(help_text="The latest due time whose run was pruned.", null=True),
                ),
                ("last_outcome", models.CharField(default="", max_length=20)),
                ("last_success_at", models.DateTimeField(null=True)),
                ("failures", models.PositiveIntegerField(default=0, help_text="Failures in a row.")),
                ("calendars", models.ManyToManyField(related_name="jobs", to="scheduling.calendar")),
                ("groups", models.ManyToManyField(blank=True, related_name="+", to="auth.group")),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("locks", models.ManyToManyField(related_name="jobs", to="scheduling.lock")),
                (
                    "process_class",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="scheduling.processclass",
                    ),
                ),
                (
                    "applied_revision",
                    models.ForeignKey(
                        help_text="What its file last said.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="scheduling.revision",
                    ),
                ),
                (
                    "revision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="scheduling.revision",
                    ),
                ),
                (
                    "wake_reason",
                    models.CharField(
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
                (
                    "told_without_output",
                    models.JSONField(
                        help_text="The names in `alert` that someone added who may not read output.",
                        null=True,
                    ),
                ),
                (
                    "due_offset",
                    models.IntegerField(
                        help_text="The zone's offset that next_due_at was worked out by.", null=True
                    ),
                ),
                ("zone", models.CharField(default="", max_length=100)),
                (
                    "deadline_at",
                    models.DateTimeField(help_text="When to check its finish_by next.", null=True),
                ),
                ("followed", models.BooleanField(default=False, help_text="Some job may come after it.")),
                (
                    "timing_revision",
                    models.ForeignKey(
                        db_index=False,
                        help_text="Whose due times it has borrowed.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="scheduling.revision",
                    ),
                ),
                ("stored_skips", models.JSONField(help_text="See `skips`.", null=True)),
                (
                    "succeeded_until",
                    models.DateTimeField(
                        help_text="The latest due time whose success makes up for earlier ones.", null=True
                    ),
                ),
                (
                    "source_name",
                    models.CharField(default="", editable=False, help_text="From --source.", max_length=200),
                ),
                (
                    "last_due_at",
                    models.DateTimeField(help_text="The latest due time that was planned.", null=True),
                ),
            ],
            options={
                "permissions": [
                    ("define_shell_job", "Can define shell jobs"),
                    ("define_python_job", "Can define python jobs"),
                    ("define_sql_job", "Can define sql jobs"),
                    ("define_procedure_job", "Can define procedure jobs"),
                    ("define_http_job", "Can define http jobs"),
                    ("run_job", "Can start a job with its declared inputs"),
                    ("set_job_env", "Can set a job's environment"),
                ],
                "indexes": [
                    models.Index(
                        condition=models.Q(("next_due_at__isnull", False)),
                        fields=["next_due_at"],
                        name="job_next_due_at",
                    ),
                    models.Index(
                        condition=models.Q(("wake_at__isnull", False)), fields=["wake_at"], name="job_wake_at"
                    ),
                    models.Index(
                        condition=models.Q(("paused_until__isnull", False)),
                        fields=["paused_until"],
                        name="job_paused_until",
                    ),
                    models.Index(
                        condition=models.Q(("state", "active"), _negated=True),
                        fields=["state"],
                        name="job_not_active",
                    ),
                    models.Index(
                        condition=models.Q(("min_tasks__gt", 0)), fields=["min_tasks"], name="job_min_tasks"
                    ),
                    models.Index(
                        condition=models.Q(("deadline_at__isnull", False)),
                        fields=["deadline_at"],
                        name="job_deadline_at",
                    ),
                    models.Index(
                        condition=models.Q(("timing_revision__isnull", False)),
                        fields=["timing_revision"],
                        name="job_timing_revision",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("name", "owner"), name="job_name_unique_per_owner"),
                    models.UniqueConstraint(
                        condition=models.Q(("owner", None)),
                        fields=("name",),
                        name="job_name_unique_without_owner",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("state__in", ["active", "paused", "stopped", "finished"])),
                        name="job_state_known",
                    ),
                    models.CheckConstraint(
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
                ],
            },
        ),
        migrations.CreateModel(
            name="Approver",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(help_text="As the definition has it.")),
                (
                    "group",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="auth.group",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approver_links",
                        to="scheduling.job",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("job", "name"), name="approver_once")],
            },
        ),
        migrations.CreateModel(
            name="Chain",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "source",
                    models.TextField(default="", editable=False, help_text="The file that last defined it."),
                ),
                ("title", models.CharField(blank=True, default="", max_length=500)),
                ("keys", models.JSONField(editable=False)),
                ("groups", models.ManyToManyField(blank=True, related_name="+", to="auth.group")),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("jobs", models.ManyToManyField(editable=False, related_name="chains", to="scheduling.job")),
                (
                    "source_name",
                    models.CharField(default="", editable=False, help_text="From --source.", max_length=200),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("name", "owner"), name="chain_name_unique_per_owner"),
                    models.UniqueConstraint(
                        condition=models.Q(("owner", None)),
                        fields=("name",),
                        name="chain_name_unique_without_owner",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="CronRow",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("jobid", models.BigIntegerField()),
                ("stamp", models.CharField(max_length=36)),
                ("refusal", models.TextField(default="", help_text="Why it cannot be a job.")),
                (
                    "database",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rows",
                        to="scheduling.crondatabase",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="scheduling.job",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("refusal", ""), _negated=True),
                        fields=["id"],
                        name="cron_row_refused",
                    )
                ],
                "constraints": [models.UniqueConstraint(fields=("database", "jobid"), name="cron_row_once")],
            },
        ),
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
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dependencies",
                        to="scheduling.job",
                    ),
                ),
                (
                    "target",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="scheduling.job"
                    ),
                ),
                (
                    "waits",
                    models.BooleanField(
                        default=False, help_text="The job is not retired, and comes after the target."
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("job", "name"), name="dependency_once")],
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("api", "API token"),
                            ("trigger", "Trigger key"),
                            ("metrics", "Metrics token"),
                        ],
                        max_length=10,
                    ),
                ),
                ("name", models.CharField(help_text="What it is for.", max_length=200)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("prefix", models.CharField(editable=False, help_text="How it begins.", max_length=20)),
                ("created_at", models.DateTimeField()),
                ("last_used_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
                (
                    "job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="trigger_keys",
                        to="scheduling.job",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("job", None), ("kind", "api"), ("user__isnull", False)),
                            models.Q(("job__isnull", False), ("kind", "trigger")),
                            models.Q(("job", None), ("kind", "metrics")),
                            _connector="OR",
                        ),
                        name="token_fits_kind",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("who", models.CharField(max_length=255)),
                (
                    "via",
                    models.CharField(
                        help_text="admin, api, file, command, python or scheduler.", max_length=20
                    ),
                ),
                ("action", models.CharField(max_length=20)),
                (
                    "section",
                    models.CharField(
                        help_text="job, class, calendar, lock, chain, order, grant or token.", max_length=20
                    ),
                ),
                ("name", models.CharField(max_length=500)),
                ("old", models.JSONField(default=dict)),
                ("new", models.JSONField(default=dict)),
                (
                    "chain",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="changes",
                        to="scheduling.chain",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="changes",
                        to="scheduling.job",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Order",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200, verbose_name="id")),
                ("keys", models.JSONField(editable=False)),
                ("source", models.TextField(default="", editable=False)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("suspended", "Suspended"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                        ],
                        max_length=20,
                    ),
                ),
                ("step", models.CharField(max_length=200)),
                ("reason", models.TextField(default="")),
                ("params", models.JSONField(default=dict)),
                (
                    "due_at",
                    models.DateTimeField(
                        help_text="When its present way through the chain was due to begin."
                    ),
                ),
                (
                    "suspending",
                    models.BooleanField(
                        default=False, help_text="Suspend it once its running step has ended."
                    ),
                ),
                ("changed_at", models.DateTimeField()),
                (
                    "calendars",
                    models.ManyToManyField(editable=False, related_name="orders", to="scheduling.calendar"),
                ),
                (
                    "chain",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="orders",
                        to="scheduling.chain",
                    ),
                ),
                (
                    "source_name",
                    models.CharField(default="", editable=False, help_text="From --source.", max_length=200),
                ),
                (
                    "bad_input",
                    models.TextField(default="", help_text="Why it fails, however its running step ends."),
                ),
                (
                    "error_rounds",
                    models.JSONField(
                        default=dict,
                        help_text="By step, the failures in a row after which `error` led back to that step.",
                    ),
                ),
                (
                    "failed_step",
                    models.CharField(
                        default="",
                        help_text="The step whose failure its error steps do not make good.",
                        max_length=200,
                    ),
                ),
                (
                    "not_before",
                    models.DateTimeField(
                        help_text="The end of the wait that a suspension broke off.", null=True
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["state", "changed_at"], name="order_state")],
                "constraints": [
                    models.UniqueConstraint(fields=("chain", "name"), name="order_id_unique_per_chain"),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("state__in", ["waiting", "running", "suspended", "done", "failed"])
                        ),
                        name="order_state_known",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Arrival",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("place", models.CharField(help_text="A digest of its path.", max_length=64)),
                ("stamp", models.CharField(help_text="Its size and its times.", max_length=100)),
                ("content", models.CharField(help_text="A digest of its bytes.", max_length=64)),
                ("gone_at", models.DateTimeField(null=True)),
                (
                    "chain",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="arrivals",
                        to="scheduling.chain",
                    ),
                ),
                ("inode", models.CharField(default="", max_length=40)),
                (
                    "order",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="scheduling.order",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("chain", "place"), name="arrival_once")],
            },
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("no_beat", "No Beat"),
                            ("no_worker", "No worker"),
                            ("database", "The database refuses"),
                            ("redis", "Redis or the broker refuses"),
                            ("stalled", "A Beat or a worker is stalled"),
                            ("locked", "An open transaction holds jobs"),
                            ("clock", "A clock is wrong"),
                            ("misdated", "A clock was wrong"),
                            ("restored", "The database went back in time"),
                            ("undelivered", "Alerts are not delivered"),
                            ("calendar", "A calendar runs out"),
                            ("folder", "A folder cannot be watched"),
                            ("cron", "A request from SQL is not met"),
                            ("stopped", "Stopped"),
                            ("failing", "Failing"),
                            ("lost", "Lost"),
                            ("interrupted", "Interrupted"),
                            ("overdue", "Behind"),
                            ("late", "Not finished in time"),
                            ("slow", "Running too long"),
                            ("lingering", "A statement may still be running"),
                            ("undecided", "Actions wait for a decision"),
                            ("undeliverable", "An action cannot be delivered"),
                            ("suspended", "Order suspended"),
                            ("order_failed", "Order failed"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "key",
                    models.CharField(
                        help_text="What it is about, such as job:7 or no_worker:default.", max_length=600
                    ),
                ),
                ("opened_at", models.DateTimeField()),
                ("closed_at", models.DateTimeField(db_index=True, null=True)),
                (
                    "job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="incidents",
                        to="scheduling.job",
                    ),
                ),
                ("acknowledged_at", models.DateTimeField(null=True)),
                ("acknowledged_by", models.CharField(default="", max_length=255)),
                ("message", models.TextField(default="")),
                (
                    "muted",
                    models.BooleanField(
                        default=False, help_text="More trouble of its kind does not raise it again."
                    ),
                ),
                (
                    "order",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="incidents",
                        to="scheduling.order",
                    ),
                ),
                ("raised", models.PositiveIntegerField(default=1, help_text="How often people were called.")),
                ("run_id", models.BigIntegerField(null=True)),
                (
                    "withheld",
                    models.BooleanField(
                        default=False,
                        help_text="The operators were told of the outage that explains it, and not of it.",
                    ),
                ),
                (
                    "chain",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="incidents",
                        to="scheduling.chain",
                    ),
                ),
                ("due_at", models.DateTimeField(help_text="The due time that is late.", null=True)),
                (
                    "flapping",
                    models.BooleanField(
                        default=False,
                        help_text="It came back soon after a recovery, so the next recovery is sent late.",
                    ),
                ),
                (
                    "heard_at",
                    models.DateTimeField(
                        help_text="When people were last told, or acknowledged it.", null=True
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("flapping", True)), fields=["closed_at"], name="incident_flapping"
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("closed_at", None)), fields=("key",), name="incident_open_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Replacement",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("keys", models.JSONField()),
                ("who", models.CharField(max_length=255)),
                (
                    "order",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="replacements",
                        to="scheduling.order",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "trigger",
                    models.CharField(
                        choices=[
                            ("schedule", "Schedule"),
                            ("person", "Person"),
                            ("one_off", "One-off"),
                            ("backfill", "Backfill"),
                            ("after", "After"),
                            ("retry", "Retry"),
                            ("order", "Order"),
                            ("repeat", "Repeat"),
                            ("task", "Task"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "forced",
                    models.BooleanField(
                        default=False, help_text="A person asked: pauses and windows do not hold it."
                    ),
                ),
                ("attempt", models.PositiveIntegerField(default=1)),
                ("first_attempt_id", models.BigIntegerField(null=True)),
                ("due_at", models.DateTimeField()),
                ("last_due_at", models.DateTimeField(null=True)),
                ("covers", models.BigIntegerField(default=1)),
                ("params", models.JSONField(help_text="Values that override the job's.", null=True)),
                ("args", models.JSONField(null=True)),
                ("step", models.CharField(default="", max_length=200)),
                ("priority", models.IntegerField(default=0)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("timed_out", "Timed out"),
                            ("killed", "Killed"),
                            ("cancelled", "Cancelled"),
                            ("interrupted", "Interrupted"),
                            ("lost", "Lost"),
                            ("skipped", "Skipped"),
                            ("missed", "Missed"),
                            ("marked_done", "Marked done"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "reason",
                    models.CharField(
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
                            ("after", "Waiting for a job that it comes after"),
                            ("poll", "Not yet: it is tried again"),
                            ("approval", "Waiting for an approval"),
                            ("rejected", "An approver rejected it"),
                            ("nothing_to_do", "There was nothing to do"),
                            ("paused", "The job is paused"),
                            ("stopped", "The job is stopped"),
                            ("class_paused", "The class is paused"),
                            ("maintenance", "Maintenance"),
                            ("retired", "The job was retired"),
                            ("redefined", "The job's new definition has no use for it"),
                            ("replaced", "A newer due time took its place"),
                            ("outage", "No scheduler was running"),
                            ("start_deadline", "It could not start in time"),
                            ("clock", "A wrong clock made it"),
                            ("no_code", "The worker lacks the job's code"),
                            ("grant", "The owner lacks a grant"),
                            ("input", "A value does not fit the job's inputs"),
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
                ("message", models.TextField(default="")),
                ("blocked_by_id", models.BigIntegerField(null=True)),
                ("not_before", models.DateTimeField(null=True)),
                (
                    "line",
                    models.CharField(
                        default="", help_text="The `Line` in which it is pending.", max_length=220
                    ),
                ),
                (
                    "placed_at",
                    models.DateTimeField(help_text="Since when it has one of its job's places.", null=True),
                ),
                ("process_class_id", models.BigIntegerField(null=True)),
                (
                    "locks",
                    models.JSONField(
                        help_text="Each lock that it holds or awaits, and whether alone.", null=True
                    ),
                ),
                (
                    "check_at",
                    models.DateTimeField(help_text="When to consider a pending run again.", null=True),
                ),
                ("expires_at", models.DateTimeField(null=True)),
                ("queue", models.CharField(default="", max_length=200)),
                ("sent_at", models.DateTimeField(null=True)),
                (
                    "holder",
                    models.CharField(default="", help_text="The delivery that claimed it.", max_length=32),
                ),
                ("host", models.CharField(default="", max_length=255)),
                ("pid", models.IntegerField(help_text="The process that guards it on its host.", null=True)),
                ("celery_id", models.CharField(default="", max_length=255)),
                ("heartbeat_at", models.DateTimeField(null=True)),
                ("cancelled_by", models.CharField(default="", max_length=255)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("exit_code", models.IntegerField(null=True)),
                ("signal", models.CharField(default="", max_length=20)),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="scheduling.job",
                    ),
                ),
                (
                    "order",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="runs",
                        to="scheduling.order",
                    ),
                ),
                (
                    "revision",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="scheduling.revision",
                    ),
                ),
                (
                    "resident_id",
                    models.BigIntegerField(help_text="The resident within which a step ran.", null=True),
                ),
                (
                    "role",
                    models.CharField(
                        choices=[
                            (
                                "attempt",
                                "An attempt at a due time, or at a plain run that a person asked for",
                            ),
                            ("request", "An attempt at a run with values of its own"),
                            ("one_off", "An attempt at a run that was asked for at a time of its own"),
                            ("span", "Due times that were passed over"),
                            ("step", "An attempt at an order's step"),
                            ("resident", "A process that holds its job's slots and takes step after step"),
                        ],
                        default="attempt",
                        max_length=10,
                    ),
                ),
                (
                    "misdated",
                    models.BooleanField(default=False, help_text="It was written while the clock was ahead."),
                ),
                (
                    "arrived",
                    models.JSONField(
                        help_text="The requested runs that it follows, by their jobs' ids.", null=True
                    ),
                ),
                ("awaited_due_at", models.DateTimeField(null=True)),
                (
                    "awaited_job_id",
                    models.BigIntegerField(help_text="One job whose success it waits for.", null=True),
                ),
                ("despite_maintenance", models.BooleanField(default=False)),
                (
                    "key",
                    models.CharField(
                        help_text="By which a caller moves or cancels it.", max_length=200, null=True
                    ),
                ),
                ("received", models.JSONField(help_text="What the jobs before it returned.", null=True)),
                (
                    "returned",
                    models.JSONField(help_text="Its values for the jobs that come after it.", null=True),
                ),
                ("worker", models.CharField(default="", max_length=255)),
                (
                    "open_since",
                    models.DateTimeField(
                        help_text="Since when it waits for a reason that nobody "
                        "chose, or its first attempt runs.",
                        null=True,
                    ),
                ),
                (
                    "origin",
                    models.CharField(
                        default="", help_text="The trigger of its first attempt.", max_length=20
                    ),
                ),
                (
                    "piece",
                    models.BigIntegerField(
                        default=0,
                        help_text="With the job, the due time and the step, it names the piece of work.",
                    ),
                ),
                (
                    "previous_due_at",
                    models.DateTimeField(help_text="Where its period begins, if it was planned.", null=True),
                ),
                (
                    "tries",
                    models.PositiveIntegerField(default=0, help_text="How often it has polled in vain."),
                ),
                (
                    "asked_by",
                    models.JSONField(
                        help_text="The people whose requests led to it, as `Asker`s.", null=True
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["job", "-id"], name="run_history"),
                    models.Index(
                        condition=models.Q(("state", "pending")),
                        fields=["line", "placed_at", "-priority", "id"],
                        name="run_line",
                    ),
                    models.Index(
                        condition=models.Q(("state", "queued")),
                        fields=["process_class_id", "sent_at"],
                        name="run_queued",
                    ),
                    models.Index(
                        condition=models.Q(("state", "running")),
                        fields=["process_class_id"],
                        name="run_running",
                    ),
                    models.Index(
                        condition=models.Q(("state", "lost")),
                        fields=["state", "finished_at"],
                        name="run_lost",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("state__in", ("failed", "timed_out", "killed", "interrupted", "lost", "missed"))
                        ),
                        fields=["id"],
                        name="run_trouble",
                    ),
                    models.Index(
                        condition=models.Q(("check_at__isnull", False)),
                        fields=["check_at"],
                        name="run_check_at",
                    ),
                    models.Index(
                        condition=models.Q(("expires_at__isnull", False)),
                        fields=["expires_at"],
                        name="run_expires_at",
                    ),
                    models.Index(
                        condition=models.Q(("order__isnull", False)), fields=["order"], name="run_order"
                    ),
                    models.Index(
                        condition=models.Q(("finished_at__isnull", False)),
                        fields=["finished_at"],
                        name="run_finished_at",
                    ),
                    models.Index(
                        condition=models.Q(("locks__isnull", False)),
                        fields=["state", "placed_at"],
                        name="run_locking",
                    ),
                    models.Index(fields=["job", "due_at"], name="run_due_time"),
                    models.Index(
                        condition=models.Q(("awaited_job_id__isnull", False)),
                        fields=["awaited_job_id", "awaited_due_at"],
                        name="run_awaiting",
                    ),
                    models.Index(condition=models.Q(("finished_at", None)), fields=["job"], name="run_live"),
                    models.Index(
                        condition=models.Q(("placed_at__isnull", False)),
                        fields=["job", "state"],
                        name="run_placed",
                    ),
                    models.Index(
                        condition=models.Q(
                            models.Q(("reason", "delay"), _negated=True), ("finished_at", None)
                        ),
                        fields=["job", "state"],
                        name="run_due",
                    ),
                    models.Index(
                        models.F("job"),
                        django.db.models.functions.comparison.Coalesce("last_due_at", "due_at"),
                        models.F("due_at"),
                        models.F("last_due_at"),
                        models.F("covers"),
                        models.F("piece"),
                        models.F("step"),
                        models.F("role"),
                        models.F("trigger"),
                        models.F("origin"),
                        models.F("state"),
                        models.F("reason"),
                        models.F("cancelled_by"),
                        models.F("finished_at"),
                        models.F("misdated"),
                        models.F("id"),
                        condition=models.Q(
                            models.Q(
                                ("reason", ""), ("state", "succeeded"), ("trigger", "schedule"), _negated=True
                            ),
                            models.Q(("role", "attempt"), ("role", "span"), _connector="OR"),
                            ("finished_at__isnull", False),
                        ),
                        name="run_not_ordinary",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("finished_at", None), ("order__isnull", False)),
                        fields=("order",),
                        name="run_one_step_per_order",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("finished_at", None), ("state__in", ("pending", "queued", "running"))),
                            models.Q(
                                models.Q(("state__in", ("pending", "queued", "running")), _negated=True),
                                ("finished_at__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="run_finished_when_final",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("state", "running"), _negated=True),
                            models.Q(("started_at__isnull", False), models.Q(("holder", ""), _negated=True)),
                            _connector="OR",
                        ),
                        name="run_running_has_holder",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("covers", 1),
                            models.Q(
                                ("covers__gt", 1),
                                ("last_due_at__gt", models.F("due_at")),
                                ("state__in", ("skipped", "missed")),
                            ),
                            _connector="OR",
                        ),
                        name="run_covers_many_when_passed_over",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("misdated", False), ("trigger", "schedule")),
                        fields=("job", "due_at"),
                        name="run_once_per_due_time",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("finished_at", None),
                            ("first_attempt_id", None),
                            ("key__isnull", False),
                            ("started_at", None),
                        ),
                        fields=("job", "key"),
                        name="run_key_once",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "state__in",
                                [
                                    "pending",
                                    "queued",
                                    "running",
                                    "succeeded",
                                    "failed",
                                    "timed_out",
                                    "killed",
                                    "cancelled",
                                    "interrupted",
                                    "lost",
                                    "skipped",
                                    "missed",
                                    "marked_done",
                                ],
                            )
                        ),
                        name="run_state_known",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("finished_at", None)),
                        fields=("job", "due_at", "piece", "step"),
                        name="run_one_live_per_piece",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                            ("undecided", "Undecided"),
                            ("discarded", "Discarded"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("next_attempt_at", models.DateTimeField(default=django.utils.timezone.now, null=True)),
                ("last_error", models.TextField(default="")),
                ("delivered_at", models.DateTimeField(null=True)),
                ("recovery", models.BooleanField(default=False)),
                (
                    "recipient",
                    models.CharField(
                        help_text="A mail address or a channel's name, never a URL.", max_length=500
                    ),
                ),
                ("subject", models.TextField()),
                ("body", models.TextField()),
                ("created_at", models.DateTimeField()),
                (
                    "incident",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="alerts",
                        to="scheduling.incident",
                    ),
                ),
                (
                    "raised",
                    models.PositiveIntegerField(default=1, help_text="The incident's count at the time."),
                ),
                (
                    "reached",
                    models.JSONField(
                        help_text="Digests of the channel's targets that already have it.", null=True
                    ),
                ),
                ("thread", models.CharField(default="", max_length=32)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("state", "pending")),
                        fields=["next_attempt_at"],
                        name="alert_pending",
                    ),
                    models.Index(fields=["thread"], name="alert_thread"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("incident", "recipient", "raised", "recovery"), name="alert_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                            ("undecided", "Undecided"),
                            ("discarded", "Discarded"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("next_attempt_at", models.DateTimeField(default=django.utils.timezone.now, null=True)),
                ("last_error", models.TextField(default="")),
                ("delivered_at", models.DateTimeField(null=True)),
                ("type", models.CharField(max_length=100)),
                (
                    "columns",
                    models.JSONField(help_text="The row's other columns, by their names in lower case."),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="actions",
                        to="scheduling.run",
                    ),
                ),
                (
                    "incident_id",
                    models.BigIntegerField(
                        help_text="The one that told that it is not delivered.", null=True
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("state", "pending")),
                        fields=["next_attempt_at"],
                        name="action_pending",
                    ),
                    models.Index(
                        condition=models.Q(("state", "undecided")), fields=["id"], name="action_undecided"
                    ),
                    models.Index(
                        condition=models.Q(("state", "failed")), fields=["incident_id"], name="action_failed"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("first_attempt_id", models.BigIntegerField(db_index=True)),
                (
                    "digest",
                    models.CharField(
                        help_text="Of the due time, the revision and the values.", max_length=32
                    ),
                ),
                ("due_at", models.DateTimeField()),
                (
                    "params",
                    models.JSONField(
                        help_text="All that the run would get, the job's own and the received ones too."
                    ),
                ),
                ("args", models.JSONField()),
                (
                    "is_current",
                    models.BooleanField(default=True, help_text="No later request has taken its place."),
                ),
                ("asked_at", models.DateTimeField()),
                ("told_at", models.DateTimeField(null=True)),
                (
                    "decision",
                    models.CharField(
                        choices=[("approved", "Approved"), ("rejected", "Rejected")],
                        default="",
                        max_length=10,
                    ),
                ),
                ("decided_at", models.DateTimeField(null=True)),
                ("decided_by", models.CharField(default="", max_length=255)),
                ("reason", models.TextField(default="")),
                (
                    "decider",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="scheduling.job"
                    ),
                ),
                (
                    "revision",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="scheduling.revision",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="scheduling.run",
                    ),
                ),
            ],
            options={
                "verbose_name": "request",
                "verbose_name_plural": "approvals",
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("decision", ""), ("is_current", True)),
                        fields=["told_at"],
                        name="approval_undecided",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("is_current", True)),
                        fields=("first_attempt_id",),
                        name="approval_one_current",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Gap",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("piece", models.BigIntegerField(default=0, help_text="As the run has it.")),
                ("is_request", models.BooleanField(default=False)),
                ("due_at", models.DateTimeField()),
                ("last_due_at", models.DateTimeField()),
                ("covers", models.BigIntegerField(default=1)),
                ("since", models.DateTimeField(help_text="When the work should have been done or started.")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("made_up", "A later success made up for it"),
                            ("excused", "Excused"),
                            ("old", "It is from before Horolog kept track of gaps"),
                        ],
                        default="open",
                        max_length=10,
                    ),
                ),
                ("note", models.TextField(default="", help_text="Who excused it, and why.")),
                (
                    "tolerated",
                    models.BooleanField(
                        default=False,
                        help_text="A later success is expected to make up for it, so it calls nobody.",
                    ),
                ),
                (
                    "told",
                    models.BooleanField(
                        default=False, help_text="A person was told, or no longer needs to be."
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="gaps",
                        to="scheduling.job",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        help_text="The record that says why.",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="gaps",
                        to="scheduling.run",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["job", "last_due_at"], name="gap_due_time"),
                    models.Index(
                        condition=models.Q(("state", "open")),
                        fields=["job", "is_request", "due_at"],
                        name="gap_open",
                    ),
                    models.Index(
                        condition=models.Q(("told", False), ("tolerated", False)),
                        fields=["since"],
                        name="gap_to_tell",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Lingering",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="scheduling.run",
                    ),
                ),
                ("holder", models.CharField(max_length=32)),
                ("outcome", models.JSONField(help_text="How the run ends once its session is gone.")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Output",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="output",
                        serialize=False,
                        to="scheduling.run",
                    ),
                ),
                ("head", models.TextField(default="")),
                ("cut", models.BigIntegerField(default=0)),
                ("tail", models.TextField(default="")),
                (
                    "end",
                    models.BigIntegerField(
                        default=0, help_text="The position from which `since` gives what comes next."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Notification",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("sender", models.CharField(help_text="The job that sent it.", max_length=400)),
                ("text", models.TextField()),
                ("type_code", models.CharField(default="", max_length=200)),
                ("url", models.TextField(default="")),
                ("additional", models.TextField(default="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("read_at", models.DateTimeField(null=True)),
                (
                    "action",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="scheduling.action",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="horolog_notifications",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("action", "user"), name="notification_once_per_action")
                ],
            },
        ),
        migrations.RunPython(leave_out_pattern_indexes, migrations.RunPython.noop),
        migrations.RunPython(keep_the_first_name_of_a_key, migrations.RunPython.noop),
    ]
