from django.db import migrations, models
from django.db.models.functions import Coalesce


class Migration(migrations.Migration):
    dependencies = [("scheduling", "0011_approvals")]

    operations = [
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                "job",
                Coalesce("last_due_at", "due_at"),
                *("due_at", "last_due_at", "covers", "piece", "step", "role", "trigger", "origin"),
                *("state", "reason", "cancelled_by", "finished_at", "misdated", "id"),
                condition=models.Q(
                    ~models.Q(reason="", state="succeeded", trigger="schedule"),
                    models.Q(role="attempt") | models.Q(role="span"),
                    finished_at__isnull=False,
                ),
                name="run_not_ordinary",
            ),
        ),
    ]
