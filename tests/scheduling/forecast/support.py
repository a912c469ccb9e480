from scheduling.models import Run


def take(stage, name, seconds, at, state="succeeded"):
    """Give the job a run of that length in its past."""
    job, began = stage.job(name), stage.time(at)
    times = {"due_at": began, "started_at": began, "finished_at": stage.time(at + seconds)}
    Run.objects.create(
        job=job, revision_id=job.revision_id, state=state, trigger="person", holder="h", **times
    )
