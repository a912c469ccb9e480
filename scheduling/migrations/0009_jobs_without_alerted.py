from django.db import migrations


class Migration(migrations.Migration):
    """The column only repeated whether the job has an open incident."""

    dependencies = [("scheduling", "0008_sources_and_order_progress")]

    operations = [migrations.RemoveField(model_name="job", name="alerted")]
