"""Every page and endpoint that answers a GET, with 1,000 jobs and 200,000 runs, for four sorts of user.

The addresses come from the URLconf, the lists' filters and the API's schema. The real web process is asked.
The forecast has a case and a target of its own.
"""

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import httpx
from django.contrib.auth.models import User
from django.db.models import Count
from django.test import RequestFactory

from benchmarks import mixed, stock
from benchmarks.bench import Bench, expect, settle
from benchmarks.cases.pages import logged_in
from benchmarks.report import Row, under
from scheduling import access, catalog
from scheduling.api.root import api
from scheduling.definitions import Bundle, CalendarDefinition, Entry
from scheduling.models import (
    Calendar,
    Gap,
    GapState,
    Grant,
    Incident,
    Job,
    Lock,
    Node,
    Order,
    ProcessClass,
    Run,
)
from tests.scheduling.admin import support as admin
from tests.scheduling.api.support import endpoints
from tests.scheduling.support import silence

LIMIT, SHOWN = 0.2, 4
DATABASES = ("PostgreSQL", "SQLite")
#: These say what is wrong by themselves while no Beat is left to do so.
IN_AN_OUTAGE = ("/admin/", "/healthz", "/metrics", "/api/incidents")


def run(bench: Bench) -> Iterator[Row]:
    for database in DATABASES:
        with bench.cluster(sqlite=database == "SQLite") as cluster:
            bench.say(f"storing jobs and runs in {database}")
            mixed.furnish(cluster, bench.size(1000, least=100))
            size = f"{Job.objects.count():,} jobs and {Run.objects.count():,} runs, {database}"
            walks, taken = {user: addresses(user) for user in furnish()}, {}
            url = cluster.start_web().url
            for user, walk in walks.items():
                with logged_in(user, url) as web:
                    for address in walk:
                        mixed.stand_in_for_processes(8)
                        taken[f"`{address}` for the {user}"] = _time(web, address, bench.repeats)
                    for role in Node.Role:
                        silence(role)
                    for address in IN_AN_OUTAGE:
                        taken[f"`{address}` for the {user}, with no Beat"] = _time(
                            web, address, bench.repeats
                        )
            slowest = sorted(taken, key=taken.__getitem__, reverse=True)
            slow = sum(each >= LIMIT for each in taken.values())
            yield Row(f"Pages timed, {size}", f"{len(taken):,}, of which {slow} are too slow")
            yield from (
                under(f"{page}, {database}", taken[page], LIMIT) for page in slowest[: max(SHOWN, slow)]
            )


def furnish() -> list[User]:
    """Add what else there are pages of, and return the users."""
    mixed.stand_in_for_processes(8)
    catalog.apply(
        Bundle(calendars=[Entry.read(CalendarDefinition, "closed", {"dates": ["2020-12-24"]})]), stock.ACTOR
    )
    return [User.objects.get(username=name) for name in mixed.USERS]


def addresses(user: User) -> list[str]:
    """Routes that take an id get each of the user's jobs with most runs, in a batch, and with most gaps."""
    jobs = access.jobs(user).annotate(count=Count("runs")).order_by("-count", "pk")
    busy = [jobs[0], *jobs.filter(followed=True)[:1], *jobs.filter(gaps__state=GapState.OPEN)[:1]]
    small = admin.furnish(user, f"{user}-sample")
    small += [model.objects.earliest("pk") for model in (Calendar, Grant, Lock, Node, ProcessClass)]
    settle()
    found = ["/healthz", "/metrics", "/api/openapi.json", "/api/docs", *admin.autocompletes("job")]
    for job in busy:
        run = Run.objects.filter(job=job).latest("pk")
        rows = {
            type(row): row for row in (*small, job, run, *Gap.objects.filter(job=job).order_by("state")[:1])
        }
        found += [*admin.addresses(list(rows.values())), *_lists(user, job), *_endpoints(rows)]
    return [
        address for address in dict.fromkeys(found) if "forecast" not in address and "logout" not in address
    ]


def _lists(user: User, job: Job) -> Iterator[str]:
    """Each list with each value of each filter, searched, and at a later page."""
    request = RequestFactory().get("/")
    request.user = user
    for console in admin.consoles():
        queries = ["q=job-1", "q=nowhere", "p=9"]
        for offered in console.list_filter:
            values = [*offered(request, {}, console.model, console).options(user)]
            values += [job.pk] if offered.parameter_name == "job" else []
            queries += [f"{offered.parameter_name}={value}" for value in values]
        yield from (f"{admin.url(f'{console.opts.model_name}_changelist')}?{query}" for query in queries)


def _endpoints(rows: dict[type, Any]) -> Iterator[str]:
    """Each as it is, and with each value that its parameters list."""
    job, order = rows[Job], rows[Order]
    ids = {"runs": rows[Run].pk, "incidents": rows[Incident].pk, "orders": order.name}
    schemas = api.get_openapi_schema()["components"]["schemas"]
    for method, path, operation in endpoints():
        if method == "GET":
            address = path.format(name=job.name, chain=order.chain.name, id=ids.get(path.split("/")[2]))
            yield address
            for parameter in (each for each in operation["parameters"] if each["in"] == "query"):
                name, text = parameter["name"], str(parameter["schema"])
                listed = [
                    value
                    for key, each in schemas.items()
                    if f"/{key}'" in text
                    for value in each.get("enum", ())
                ]
                values = [job.name] if name == "job" else ["true"] if "'boolean'" in text else listed
                yield from (f"{address}?{name}={value}" for value in values)


def _time(web: httpx.Client, address: str, repeats: int) -> float:
    def request() -> float:
        began = time.perf_counter()
        response = web.get(address)
        taken = time.perf_counter() - began
        is_answered = response.status_code < 500 or address == "/healthz"
        is_let_in = response.status_code != 401 and "/login/" not in response.headers.get("Location", "")
        expect(f"whether {address} answers, and knows the user", (is_answered, is_let_in), (True, True))
        return taken

    # One that is far below the limit is not asked again. The first request may load its templates.
    return first if (first := request()) < LIMIT / 2 else median(request() for _ in range(repeats))
