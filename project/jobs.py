"""The demo's Python job."""

import shutil

import scheduling


@scheduling.job
def report_free_space(context: scheduling.Context) -> None:
    path = str(context.params.get("path", "/"))
    usage = shutil.disk_usage(path)
    context.logger.info("%s had %.1f GB free at %s", path, usage.free / 1e9, context.due_at)
