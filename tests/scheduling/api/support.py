import json

from django.test import Client

from scheduling import orders
from scheduling.api.root import api
from scheduling.operations import tokens
from tests.scheduling.support import OPERATOR, define, job, run_once


class Caller:
    """Calls the API with a bearer token, and with the CSRF checks that a real client meets."""

    def __init__(self, secret=None, user=None):
        self.secret, self.user = secret, user
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        self.client = Client(enforce_csrf_checks=True, headers=headers)

    @classmethod
    def of(cls, user):
        return cls(tokens.issue("api", "tests", OPERATOR, user)[1], user)

    def send(self, method, path, body=None):
        return self.client.generic(method, path, "" if body is None else json.dumps(body), "application/json")

    def __call__(self, method, path, body=None, status=200):
        response = self.send(method, f"/api/{path}", body)
        assert response.status_code == status, response.text
        return response.json() if response.content else None


def endpoints():
    """Each operation in the schema, as its method, its path and its description."""
    paths = api.get_openapi_schema()["paths"]
    return [(method.upper(), path, found) for path in paths for method, found in paths[path].items()]


def furnish(owner, name):
    """A job with a run, and a chain with an order, all called `name`. Returns the run."""
    job(f"{name} step", order=True, owner=owner)
    define("chains", name, steps=[{"job": f"{name} step"}], owner=owner)
    orders.add(f"{owner}/{name}", name)
    return run_once(job(name, owner=owner, schedule="0 * * * *"), "failed", log=f"{name} printed this")
