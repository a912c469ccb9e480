import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("scheduling", "0004_clocks_and_lock_grants"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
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
            ],
            options={
                "default_permissions": (),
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
            ],
            options={
                "default_permissions": (),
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
            ],
            options={
                "verbose_name_plural": "maintenance",
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.AlterModelOptions(
            name="job",
            options={
                "permissions": [
                    ("define_shell_job", "Can define shell jobs"),
                    ("define_python_job", "Can define python jobs"),
                    ("define_sql_job", "Can define sql jobs"),
                    ("define_procedure_job", "Can define procedure jobs"),
                    ("define_http_job", "Can define http jobs"),
                    ("run_job", "Can start a job with its declared inputs"),
                    ("set_job_env", "Can set a job's environment"),
                ]
            },
        ),
        migrations.AlterModelOptions(
            name="node",
            options={"verbose_name": "host"},
        ),
        migrations.AddField(
            model_name="dependency",
            name="waits",
            field=models.BooleanField(
                default=False, help_text="The job is not retired, and comes after the target."
            ),
        ),
        migrations.AddField(
            model_name="duty",
            name="notes",
            field=models.JSONField(default=dict, help_text="What the next holder needs to know."),
        ),
        migrations.AddField(
            model_name="incident",
            name="chain",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="incidents",
                to="scheduling.chain",
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="due_at",
            field=models.DateTimeField(help_text="The due time that is late.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="deadline_at",
            field=models.DateTimeField(help_text="When to check its finish_by next.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="followed",
            field=models.BooleanField(default=False, help_text="Some job may come after it."),
        ),
        migrations.AddField(
            model_name="job",
            name="timing_revision",
            field=models.ForeignKey(
                db_index=False,
                help_text="Whose due times it has borrowed.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="scheduling.revision",
            ),
        ),
        migrations.AddField(
            model_name="node",
            name="folders",
            field=models.JSONField(
                default=dict, help_text="By the id of each chain that it watches: any fault."
            ),
        ),
        migrations.AddField(
            model_name="node",
            name="version",
            field=models.CharField(default="", max_length=50),
        ),
        migrations.AddField(
            model_name="processclass",
            name="dedicated",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="arrived",
            field=models.JSONField(
                help_text="The requested runs that it follows, by their jobs' ids.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="awaited_due_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="awaited_job_id",
            field=models.BigIntegerField(help_text="One job whose success it waits for.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="despite_maintenance",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="key",
            field=models.CharField(
                help_text="By which a caller moves or cancels it.", max_length=200, null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="received",
            field=models.JSONField(help_text="What the jobs before it returned.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="returned",
            field=models.JSONField(help_text="Its values for the jobs that come after it.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="worker",
            field=models.CharField(default="", max_length=255),
        ),
        migrations.AlterField(
            model_name="action",
            name="state",
            field=models.CharField(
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
        migrations.AlterField(
            model_name="alert",
            name="state",
            field=models.CharField(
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
        migrations.AlterField(
            model_name="dependency",
            name="target",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="scheduling.job"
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
                    ("redis", "Redis or the broker refuses"),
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
                    ("suspended", "Order suspended"),
                    ("order_failed", "Order failed"),
                ],
                max_length=20,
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
                    ("after", "Waiting for a job that it comes after"),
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
        migrations.AlterField(
            model_name="run",
            name="role",
            field=models.CharField(
                choices=[
                    ("attempt", "An attempt at a due time or at a person's request"),
                    ("one_off", "An attempt at a run that was asked for at a time of its own"),
                    ("span", "Due times that were passed over"),
                    ("step", "An attempt at an order's step"),
                    ("resident", "A process that holds its job's slots and takes step after step"),
                ],
                default="attempt",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="trigger",
            field=models.CharField(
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
        migrations.AddIndex(
            model_name="action",
            index=models.Index(
                condition=models.Q(("state", "undecided")), fields=["id"], name="action_undecided"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("deadline_at__isnull", False)),
                fields=["deadline_at"],
                name="job_deadline_at",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("timing_revision__isnull", False)),
                fields=["timing_revision"],
                name="job_timing_revision",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["job", "due_at"], name="run_due_time"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("awaited_job_id__isnull", False)),
                fields=["awaited_job_id", "awaited_due_at"],
                name="run_awaiting",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(models.Q(("reason", "delay"), _negated=True), ("finished_at", None)),
                fields=["job", "state"],
                name="run_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    ("finished_at", None),
                    ("first_attempt_id", None),
                    ("key__isnull", False),
                    ("started_at", None),
                ),
                fields=("job", "key"),
                name="run_key_once",
            ),
        ),
        migrations.AddField(
            model_name="arrival",
            name="chain",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="arrivals",
                to="scheduling.chain",
            ),
        ),
        migrations.AddConstraint(
            model_name="crondatabase",
            constraint=models.UniqueConstraint(fields=("connection",), name="cron_database_once"),
        ),
        migrations.AddIndex(
            model_name="cronoutcome",
            index=models.Index(fields=["connection", "id"], name="cron_outcome_next"),
        ),
        migrations.AddField(
            model_name="cronrow",
            name="database",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="rows",
                to="scheduling.crondatabase",
            ),
        ),
        migrations.AddField(
            model_name="cronrow",
            name="job",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="scheduling.job"
            ),
        ),
        migrations.AddConstraint(
            model_name="drain",
            constraint=models.UniqueConstraint(fields=("name",), name="drain_once"),
        ),
        migrations.AddConstraint(
            model_name="arrival",
            constraint=models.UniqueConstraint(fields=("chain", "place"), name="arrival_once"),
        ),
        migrations.AddIndex(
            model_name="cronrow",
            index=models.Index(
                condition=models.Q(("refusal", ""), _negated=True), fields=["id"], name="cron_row_refused"
            ),
        ),
        migrations.AddConstraint(
            model_name="cronrow",
            constraint=models.UniqueConstraint(fields=("database", "jobid"), name="cron_row_once"),
        ),
    ]
