"""Gives each run its piece of work, and finds the gaps in the history.

Only a gap that the job has not succeeded since stays open, so old history opens no incident.
"""

import json
from contextlib import suppress
from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.db.models import Count, Exists, F, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

FAILURES = ("failed", "timed_out", "killed")
CHOSEN = ("window", "paused", "class_paused", "maintenance", "retired", "redefined", "person", "clock")
KINDS_OF_STANDING = ("stopped", "failing", "lost", "interrupted", "overdue")


def keys_of(apps: Any, digest: str, known: dict[str, Any]) -> Any:
    """A stored definition's keys. One that cannot be read has none."""
    if digest not in known:
        known[digest] = {}
        for revision in apps.get_model("scheduling", "Revision").objects.filter(pk=digest):
            with suppress(ValueError, TypeError):
                known[digest] = dict(json.loads(revision.text))
    return known[digest]


def has_own_values(run: Any, keys: Any) -> bool:
    """A plain run of a job with inputs has stored their defaults."""
    defaults = {name: each.get("default") for name, each in keys.get("inputs", {}).items()}
    usual = defaults | keys.get("params", {})
    return run.args is not None or any(usual.get(name) != value for name, value in (run.params or {}).items())


def name_pieces(apps: Any) -> None:
    runs, known = apps.get_model("scheduling", "Run").objects, dict[str, Any]()
    runs.filter(Q(finished_at=None) | ~Q(trigger="schedule")).update(origin=F("trigger"))
    runs.filter(trigger__in=("one_off", "after", "repeat", "task")).update(piece=F("pk"))
    runs.filter(trigger="backfill", finished_at=None).update(priority=-1)
    for run in list(runs.filter(trigger="person").only("revision", "role", "due_at", "params", "args")):
        # A person's run was for a due time, or for the instant of asking, which is no whole second.
        if run.due_at.microsecond:
            is_request = run.role == "attempt" and has_own_values(run, keys_of(apps, run.revision_id, known))
            runs.filter(pk=run.pk).update(piece=run.pk, role="request" if is_request else run.role)
    first = runs.filter(pk=OuterRef("first_attempt_id"))
    runs.filter(trigger="retry").update(
        piece=Coalesce(
            Subquery(first.values("piece")),
            F("first_attempt_id"),
            F("pk"),
            output_field=models.BigIntegerField(),
        ),
        role=Coalesce(Subquery(first.values("role")), F("role")),
        origin=Coalesce(Subquery(first.values("trigger")), F("trigger")),
    )
    runs.exclude(step="").update(piece=Coalesce(-F("order"), F("pk"), output_field=models.BigIntegerField()))


def keep_one_live_run(apps: Any) -> None:
    """Of several runs for one due time, those that wait with the same values would only repeat its work."""
    live, known = apps.get_model("scheduling", "Run").objects.filter(finished_at=None), dict[str, Any]()
    live.filter(misdated=True, piece=0).update(piece=F("pk"))
    works = live.values("job", "due_at", "piece", "step").annotate(count=Count("pk")).filter(count__gt=1)
    for work in list(works):
        del work["count"]
        kept, *others = sorted(live.filter(**work), key=lambda run: (not run.started_at, run.pk))
        for run in others:
            if has_own_values(run, keys_of(apps, run.revision_id, known)) and run.params != kept.params:
                run.piece, run.role = run.pk, "request"
            elif run.started_at:
                run.piece = run.pk
            else:
                run.state, run.reason, run.finished_at = "cancelled", "person", timezone.now()
                run.message = f"Cancelled by the upgrade: run {kept.pk} is for the same due time."
                run.line, run.check_at, run.expires_at = "", None, None
                run.placed_at = run.locks = run.awaited_job_id = None
            run.save()


def start_clocks(apps: Any) -> None:
    jobs, runs = (apps.get_model("scheduling", name).objects for name in ("Job", "Run"))
    now = timezone.now()
    runs.filter(state="running").update(open_since=F("started_at"))
    waiting = runs.filter(finished_at=None, started_at=None).exclude(reason__in=(*CHOSEN, "delay", "stopped"))
    owed_since = Subquery(jobs.filter(pk=OuterRef("job")).values("owed_since"))
    waiting.update(open_since=Coalesce(owed_since, models.Value(now)))
    successes = runs.filter(job=OuterRef("pk"), state="succeeded", role="attempt", misdated=False)
    latest = successes.exclude(origin="backfill").order_by("-due_at").values("due_at")[:1]
    jobs.exclude(last_success_at=None).update(succeeded_until=Subquery(latest))
    incidents = apps.get_model("scheduling", "Incident").objects.filter(closed_at=None)
    incidents.update(heard_at=now)
    stuck = runs.filter(job=OuterRef("job"), finished_at=None, open_since__isnull=False).order_by("pk")
    incidents.filter(kind="overdue").update(run_id=Subquery(stuck.values("pk")[:1]))
    apps.get_model("scheduling", "Action").objects.filter(state="failed").update(incident_id=0)


def undone_runs(apps: Any, reported: set[int]) -> Any:
    """The last record of each piece of work that is neither done nor excused."""
    runs = apps.get_model("scheduling", "Run").objects.filter(misdated=False)
    same = runs.filter(**{key: OuterRef(key) for key in ("job", "due_at", "piece", "step")})
    has_failed = Q(state__in=(*FAILURES, "lost", "interrupted"))
    has_sequel = Exists(same.filter(has_failed | Q(trigger="retry"), pk__gt=OuterRef("pk")))
    is_done = Exists(same.filter(state="succeeded")) & Q(covers=1) & ~Q(pk__in=reported)
    undone = runs.filter(has_failed | Q(state="missed") | Q(state="skipped") & ~Q(reason__in=CHOSEN))
    no_work = Q(role="resident") | Q(origin="task") | Q(role="span", trigger="order")
    return undone.exclude(no_work | has_sequel | is_done).select_related("job", "order").order_by("pk")


def is_in_a_span(run: Any) -> bool:
    if run.piece or run.origin in ("", "schedule"):
        return False
    planned = type(run).objects.filter(
        job=run.job_id, trigger="schedule", misdated=False, due_at__lte=run.due_at
    )
    span = planned.order_by("-due_at").first()
    return bool(span and span.last_due_at and span.last_due_at >= run.due_at and span.reason not in CHOSEN)


def state_of(run: Any, keys: Any, has_incident: bool) -> str:
    job, order = run.job, run.order
    if run.step:
        is_held = order and order.state in ("suspended", "failed") and order.due_at == run.due_at
        return "open" if is_held else "old"
    is_current = not job.last_success_at or run.finished_at >= job.last_success_at
    is_overtaken = job.succeeded_until and (run.last_due_at or run.due_at) < job.succeeded_until
    may_be_made_up = run.role in ("attempt", "span") and keys.get("catch_up") != "all"
    if is_overtaken and may_be_made_up and not (is_current and has_incident):
        return "made_up"
    is_in_trouble = has_incident or (not job.retired_at and (job.owed_since or job.failures))
    return "open" if is_current and is_in_trouble else "old"


def find_gaps(apps: Any) -> None:
    gap_model, known = apps.get_model("scheduling", "Gap"), dict[str, Any]()
    incidents = apps.get_model("scheduling", "Incident").objects.filter(closed_at=None)
    reported = dict(incidents.filter(kind__in=KINDS_OF_STANDING).values_list("job", "run_id"))

    def gap_of(run: Any) -> Any:
        has_incident = run.job_id in reported
        state = state_of(run, keys_of(apps, run.job.revision_id, known), has_incident)
        gave_way = run.reason == "replaced" or (run.reason == "max_instances" and run.blocked_by_id)
        return gap_model(
            **{key: getattr(run, key) for key in ("job_id", "piece", "due_at", "covers")},
            run=run,
            is_request=run.role in ("request", "one_off", "step"),
            last_due_at=run.last_due_at or run.due_at,
            since=run.due_at if run.role == "span" else run.finished_at,
            state=state,
            tolerated=bool(run.step or gave_way or (run.state in FAILURES and not has_incident)),
            told=state != "open" or has_incident or bool(run.step),
        )

    runs, last = undone_runs(apps, set(filter(None, reported.values()))), 0
    while batch := list(runs.filter(pk__gt=last)[:5000]):
        gap_model.objects.bulk_create(gap_of(run) for run in batch if not is_in_a_span(run))
        last = batch[-1].pk


def forwards(apps: Any, schema_editor: Any) -> None:
    name_pieces(apps)
    keep_one_live_run(apps)
    start_clocks(apps)
    find_gaps(apps)
    if schema_editor.connection.vendor == "postgresql":  # it alters no table that has deferred checks
        schema_editor.connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0005_one_offs_batches_operating_and_cron"),
    ]

    operations = [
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
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveConstraint(
            model_name="run",
            name="run_state_known",
        ),
        migrations.RemoveIndex(
            model_name="job",
            name="job_owed_since",
        ),
        migrations.AddField(
            model_name="action",
            name="incident_id",
            field=models.BigIntegerField(help_text="The one that told that it is not delivered.", null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="flapping",
            field=models.BooleanField(
                default=False,
                help_text="It came back soon after a recovery, so the next recovery is sent late.",
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="heard_at",
            field=models.DateTimeField(
                help_text="When people were last told, or acknowledged it.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="stored_skips",
            field=models.JSONField(help_text="See `skips`.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="succeeded_until",
            field=models.DateTimeField(
                help_text="The latest due time whose success makes up for earlier ones.", null=True
            ),
        ),
        migrations.AddField(
            model_name="maintenance",
            name="unseen_since",
            field=models.DateTimeField(
                help_text="The earliest time that no Beat had seen to when a person began it.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="open_since",
            field=models.DateTimeField(
                help_text="Since when it waits for a reason that nobody chose, or its first attempt runs.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="origin",
            field=models.CharField(default="", help_text="The trigger of its first attempt.", max_length=20),
        ),
        migrations.AddField(
            model_name="run",
            name="piece",
            field=models.BigIntegerField(
                default=0, help_text="With the job, the due time and the step, it names the piece of work."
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
                    ("undeliverable", "An action cannot be delivered"),
                    ("suspended", "Order suspended"),
                    ("order_failed", "Order failed"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="role",
            field=models.CharField(
                choices=[
                    ("attempt", "An attempt at a due time, or at a plain run that a person asked for"),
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
        migrations.AlterField(
            model_name="run",
            name="state",
            field=models.CharField(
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
        migrations.AddIndex(
            model_name="action",
            index=models.Index(
                condition=models.Q(("state", "failed")), fields=["incident_id"], name="action_failed"
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("flapping", True)), fields=["closed_at"], name="incident_flapping"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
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
        ),
        migrations.AddField(
            model_name="gap",
            name="job",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="gaps",
                to="scheduling.job",
            ),
        ),
        migrations.AddField(
            model_name="gap",
            name="run",
            field=models.ForeignKey(
                help_text="The record that says why.",
                on_delete=django.db.models.deletion.CASCADE,
                related_name="gaps",
                to="scheduling.run",
            ),
        ),
        migrations.AddIndex(
            model_name="gap",
            index=models.Index(fields=["job", "last_due_at"], name="gap_due_time"),
        ),
        migrations.AddIndex(
            model_name="gap",
            index=models.Index(
                condition=models.Q(("state", "open")), fields=["job", "is_request", "due_at"], name="gap_open"
            ),
        ),
        migrations.AddIndex(
            model_name="gap",
            index=models.Index(
                condition=models.Q(("told", False), ("tolerated", False)),
                fields=["since"],
                name="gap_to_tell",
            ),
        ),
        migrations.RunPython(forwards),
        migrations.RemoveField(
            model_name="job",
            name="owed_since",
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("finished_at", None)),
                fields=("job", "due_at", "piece", "step"),
                name="run_one_live_per_piece",
            ),
        ),
        # Among indexes that look equally good, SQLite takes the newest. These must go before run_due_time.
        migrations.RemoveIndex(model_name="run", name="run_live"),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("finished_at", None)), fields=["job"], name="run_live"),
        ),
        migrations.RemoveIndex(model_name="run", name="run_placed"),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("placed_at__isnull", False)), fields=["job", "state"], name="run_placed"
            ),
        ),
        migrations.RemoveIndex(model_name="run", name="run_due"),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(models.Q(("reason", "delay"), _negated=True), ("finished_at", None)),
                fields=["job", "state"],
                name="run_due",
            ),
        ),
    ]
