from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0006_pieces_of_work_and_gaps"),
    ]

    operations = [
        migrations.AlterField(
            model_name="incident",
            name="kind",
            field=models.CharField(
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
    ]
