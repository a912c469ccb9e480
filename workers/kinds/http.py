"""Runs an http job. The guard enforces its timeout."""

import httpx

from scheduling import conf
from scheduling.context import Context
from scheduling.errors import HorologError
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome
from scheduling.outbound import http_client
from workers.kinds.request import Request
from workers.protocol.messages import Channel

LOGGED_CHARACTERS = 4000
KEPT_BYTES = 64_000  # far more than is logged, so that no secret is cut in two before it is masked


def run(request: Request, context: Context, pool: Channel) -> Outcome:
    http = request.definition.http
    assert http
    masked = request.masker

    def log(line: str) -> None:
        context.logger.info("%s", masked(line)[:LOGGED_CHARACTERS])

    try:
        secrets = {header: _secret(name) for header, name in http.secret_headers.items()}
        with http_client.request(http, secrets, any_host=request.trusted, log=log) as response:
            beginning, size = _read(response)
    except HorologError as error:
        return Outcome(RunState.FAILED, Reason.EXCEPTION, masked(str(error)))
    if size:
        # On one line, so that nothing in the answer passes for an [ERROR] line of the job's own.
        log(f"{size:,} bytes: " + " ".join(masked(beginning).split()))
    if http_client.is_expected(http, response):
        return Outcome(RunState.SUCCEEDED, message=http_client.status(response))
    expected = " or ".join(map(str, http.expect)) or "2xx"
    return Outcome(
        RunState.FAILED, Reason.RESULT, f"The answer was {http_client.status(response)}, not {expected}."
    )


def _secret(name: str) -> str:
    value, variable = conf.resources("secret").get(name, "").strip(), f"HOROLOG_SECRET_{name.upper()}"
    if not value:
        raise HorologError(f"{variable} is not set on this worker.")
    if not (value.isascii() and value.isprintable()):
        raise HorologError(f"{variable} cannot be a header's value: it must be one line of ASCII text.")
    return value


def _read(response: httpx.Response) -> tuple[str, int]:
    """Read to the end, as a server may give up its work when the client leaves."""
    kept, size = b"", 0
    for chunk in response.iter_raw():
        kept += chunk[: KEPT_BYTES - len(kept)]
        size += len(chunk)
    return kept.decode(response.encoding or "utf-8", errors="replace"), size
