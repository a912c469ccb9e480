from django.db import migrations, models
from django.db.models.functions import Coalesce


class Migration(migrations.Migration):
    dependencies = [("scheduling", "0010_periods_and_polling")]

    operations = [
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("job"),
                Coalesce("last_due_at", "due_at"),
                models.F("due_at"),
                condition=models.Q(
                    ~models.Q(reason="", state="succeeded", trigger="schedule"),
                    finished_at__isnull=False,
                    role__in=("attempt", "span"),
                ),
                name="run_not_ordinary",
            ),
        ),
    ]
