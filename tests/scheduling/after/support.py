from datetime import UTC, datetime

from scheduling.models import Run

NOTHING = {"reason": "nothing_to_do", "exit_code": 99}


def at(day, hour=0, minute=0, month=3):
    return datetime(2027, month, day, hour, minute, tzinfo=UTC)


def jobs(**keys):
    return "".join(f'jobs.{name} = {{ shell = "true", {text} }}\n' for name, text in keys.items())


def work_off(stage, failing=(), idle=()):
    """Play the worker until nothing is queued. Returns the claims, in order."""
    claims = []
    while queued := stage.runs(state="queued"):
        for run in queued:
            if claim := stage.claim(run):
                claims.append(claim)
                name = claim.job.name
                stage.end(
                    claim.run, "failed" if name in failing else "succeeded", **NOTHING if name in idle else {}
                )
        stage.tick()
    return claims


def ran(stage, moment=None, **outcomes):
    stage.tick(moment)
    return [claim.job.name for claim in work_off(stage, **outcomes)]


def last(name):
    return Run.objects.filter(job__name=name).latest("pk")
