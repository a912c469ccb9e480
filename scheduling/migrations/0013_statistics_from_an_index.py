from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0012_runs_out_of_the_ordinary"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="run",
            name="run_finished_at",
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)),
                fields=["finished_at", "job", "state", "started_at", "role", "misdated"],
                name="run_finished_at",
            ),
        ),
    ]
