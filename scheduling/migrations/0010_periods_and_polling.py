from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0009_jobs_without_alerted"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="last_due_at",
            field=models.DateTimeField(help_text="The latest due time that was planned.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="asked_by",
            field=models.CharField(
                default="", help_text="The person whose request led to it.", max_length=255
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="previous_due_at",
            field=models.DateTimeField(help_text="Where its period begins, if it was planned.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="tries",
            field=models.PositiveIntegerField(default=0, help_text="How often it has polled in vain."),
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
    ]
