"""When being logged in to the admin counts for the API."""

import pytest
from django.contrib.auth.models import User

from scheduling.models import Token
from scheduling.operations import tokens
from tests.scheduling.api.support import Caller
from tests.scheduling.support import OPERATOR

pytestmark = pytest.mark.parametrize("path", ["/api/jobs", "/api/docs", "/api/openapi.json", "/metrics"])


def logged_in(caller, user):
    caller.client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    return caller.client


def test_a_session_does_not_make_up_for_a_revoked_token(alice, path):
    client = logged_in(alice, alice.user)
    assert client.get(path).status_code == 200
    tokens.revoke(Token.objects.get(), OPERATOR)
    assert client.get(path, headers={"Accept": "text/html"}).status_code == 401
    assert client.get(path, headers={"Authorization": "Basic cHJveHk6eA=="}).status_code == 200


def test_a_session_ends_with_the_right_to_use_the_admin(alice, path):
    client = logged_in(Caller(), alice.user)
    assert client.get(path).status_code == 200
    User.objects.update(is_staff=False)
    assert client.get(path).status_code == 401
    assert alice.client.get(path).status_code == 200
