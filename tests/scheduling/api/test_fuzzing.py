"""Schemathesis against the real WSGI application. For a long run: FUZZ_EXAMPLES=200 FUZZ_SEED=2 pytest ..."""

import os

import hypothesis
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from hypothesis import strategies
from schemathesis.checks import not_a_server_error

from tests.scheduling.api.support import furnish

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "2"))
SEED = int(os.environ.get("FUZZ_SEED", "1"))


def test_no_request_causes_a_server_error(root, settings):
    settings.ALLOWED_HOSTS = ["*"]
    run = furnish("root", "payroll")
    schema = schemathesis.openapi.from_dict(root("GET", "openapi.json"))
    schema.app = WSGIHandler()
    answered = set()

    # Deleting goes last, so that the other operations have something to work on.
    for operation in sorted((found.ok() for found in schema.get_all_operations()), key=_deletes):
        known = {
            "name": "payroll",
            "chain": "payroll",
            "id": run.pk if "runs" in operation.path else "payroll",
        }

        @hypothesis.seed(SEED)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(
            strategies.one_of(
                operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
            ),
            strategies.just(known),
        )
        def call(case, known):
            for real in (False, True):
                if real and case.path_parameters:
                    case.path_parameters = {key: known[key] for key in case.path_parameters}
                    case.query = {key: value for key, value in (case.query or {}).items() if key != "owner"}
                response = case.call(headers={"Authorization": f"Bearer {root.secret}"})
                case.validate_response(response, checks=[not_a_server_error])
                answered.add(response.status_code)

        call()
    assert {200, 201, 404, 422} <= answered


def _deletes(operation):
    return operation.method.lower() == "delete"
