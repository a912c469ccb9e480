import hashlib
import os
from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def link_arrivals(apps: Any, schema_editor: Any) -> None:
    """Give each file its order if that is unfinished, so that replacing the file makes no second one."""
    arrivals = apps.get_model("scheduling", "Arrival").objects
    unfinished = apps.get_model("scheduling", "Order").objects.exclude(state__in=("done", "failed"))
    watched = unfinished.filter(chain__in=arrivals.values("chain")).order_by("pk")
    for order_id, chain_id, params in watched.values_list("pk", "chain", "params"):
        if isinstance(params, dict) and isinstance(path := params.get("file"), str):
            place = hashlib.sha256(os.fsencode(path)).hexdigest()
            arrivals.filter(chain=chain_id, place=place).update(order=order_id)
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("SET CONSTRAINTS ALL IMMEDIATE")  # or the new column's index cannot be made


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0007_stalls_and_held_jobs"),
    ]

    operations = [
        migrations.AddField(
            model_name="arrival",
            name="inode",
            field=models.CharField(default="", max_length=40),
        ),
        migrations.AddField(
            model_name="arrival",
            name="order",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="scheduling.order",
            ),
        ),
        *(
            migrations.AddField(
                model_name=model,
                name="source_name",
                field=models.CharField(
                    default="", editable=False, help_text="From --source.", max_length=200
                ),
            )
            for model in ("job", "chain", "order")
        ),
        migrations.AddField(
            model_name="order",
            name="bad_input",
            field=models.TextField(default="", help_text="Why it fails, however its running step ends."),
        ),
        migrations.AddField(
            model_name="order",
            name="error_rounds",
            field=models.JSONField(
                default=dict,
                help_text="By step, the failures in a row after which `error` led back to that step.",
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="failed_step",
            field=models.CharField(
                default="",
                help_text="The step whose failure its error steps do not make good.",
                max_length=200,
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="not_before",
            field=models.DateTimeField(
                help_text="The end of the wait that a suspension broke off.", null=True
            ),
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
        migrations.RunPython(link_arrivals, migrations.RunPython.noop),
    ]
