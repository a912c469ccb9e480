import json
import logging

import httpx
import pytest

from scheduling.outbound import http_client
from tests.rig.receivers import HttpReceiver
from tests.workers.kinds.support import perform

SECRET = "Bearer s3cr3t/t0ken"


@pytest.fixture
def other():
    with HttpReceiver() as receiver:
        yield receiver


def test_the_request_arrives_as_defined(web):
    web.answer("/hook", 201, "größer\n[ERROR] none".encode())
    done = perform(
        http={"url": f"{web.url}/hook?a=1", "method": "put", "headers": {"X-N": 1}, "body": '{"ü": 1}'}
    )
    [request] = web.requests
    assert (request.method, request.query, request.json()) == ("PUT", "a=1", {"ü": 1})
    assert (request.headers["X-N"], request.headers["Content-Type"]) == ("1", "application/json")
    assert (done.state, done.message) == ("succeeded", "201 Created")
    assert "größer [ERROR] none" in done.log


@pytest.mark.parametrize(
    ("status", "expect", "state"),
    [(503, [], "failed"), (404, [404], "succeeded"), (200, [204], "failed"), (302, [302], "succeeded")],
)
def test_the_status_decides(web, status, expect, state):
    web.answer("/", status, headers={"Location": "/elsewhere"})
    done = perform(http={"url": web.url, "expect": expect})
    assert (done.state, str(status) in done.message, len(web.requests)) == (state, True, 1)


def test_a_server_that_is_down_is_named_without_the_keys_in_its_address(web, caplog):
    caplog.set_level(logging.INFO)
    url = f"http://me:hunter2@{web.address}/a?key=hunter2"
    up = perform(http=url)
    web.stop()
    down = perform(http=url)
    assert (up.state, down.state, f"No answer from {web.url}/a" in down.message) == (
        "succeeded",
        "failed",
        True,
    )
    assert "hunter2" not in up.log + down.message + caplog.text


def test_a_huge_answer_is_read_but_not_logged(web):
    web.answer("/", body=(b"x" * 1_000_000 for _ in range(20)))
    done = perform(http=web.url)
    assert ("20,000,000 bytes" in done.log, len(done.log) < 5000) == (True, True)


def test_a_secret_stays_with_its_host_and_out_of_the_log(web, other, settings):
    settings.HOROLOG_SECRET_API = SECRET + "\n"
    web.answer("/a", 302, headers={"Location": "/b"})
    web.answer("/b", 307, headers={"Location": f"{other.url}/s3cr3t/t0ken"})
    other.answer("/s3cr3t/t0ken", body=f"{SECRET} {json.dumps(SECRET)}".replace("/", "\\/", 1).encode())
    done = perform(http={"url": f"{web.url}/a", "secret_headers": {"X-Key": "API"}})
    assert [request.headers["X-Key"] for request in web.requests + other.requests] == [SECRET, SECRET, None]
    assert (done.state, "s3cr3t" in done.log) == ("succeeded", False)


@pytest.mark.parametrize(
    ("name", "cause"), [("broken", "one line"), ("key", "not set"), ("absent", "not set")]
)
def test_an_unusable_secret_sends_nothing(web, settings, name, cause):
    settings.HOROLOG_SECRET_BROKEN = settings.HOROLOG_SECRET_KEY = "s3cr3t\r\nX-More: 1"
    done = perform(http={"url": web.url, "secret_headers": {"X-Key": name}})
    assert (cause in done.message, "s3cr3t" in done.message, web.requests) == (True, False, [])


def test_an_ordinary_owner_reaches_only_listed_hosts_on_every_hop(web, other, settings):
    assert "HOROLOG_HTTP_ALLOWED_HOSTS" in perform(http=web.url, trusted=False).message
    settings.HOROLOG_HTTP_ALLOWED_HOSTS = web.address
    web.answer("/away", 302, headers={"Location": other.url})
    assert perform(http=web.url, trusted=False).state == "succeeded"
    assert f"{other.address} is not in" in perform(http=f"{web.url}/away", trusted=False).message
    assert (len(web.requests), other.requests) == (2, [])


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://API.example.com:8443/", True),
        ("https://a.b.example.org/", True),
        ("https://example.org/", False),
        ("https://api.example.com.example.net/", False),
        ("https://api.example.com@example.net/", False),
        ("https://only.example.net/", True),
        ("http://only.example.net/", False),
        ("http://[::1]:80/", True),
        ("http://bücher.example/", True),
    ],
)
def test_how_the_list_is_read(settings, url, allowed):
    settings.HOROLOG_HTTP_ALLOWED_HOSTS = (
        "Api.Example.com, *.example.org,only.example.net:443,[::1],bücher.example"
    )
    assert http_client.is_allowed(httpx.URL(url)) is allowed


@pytest.mark.parametrize(("method", "status"), [("POST", 301), ("POST", 302), ("POST", 303), ("PUT", 302)])
def test_a_redirect_that_would_drop_the_body_fails(web, method, status):
    web.answer("/old", status, headers={"Location": "/login"})
    done = perform(http={"url": f"{web.url}/old", "method": method, "body": "a=1"})
    assert (done.state, f"to {web.url}/login" in done.message, web.at("/login")) == ("failed", True, [])


def test_a_redirect_that_keeps_the_body_is_followed(web):
    web.answer("/old", 307, headers={"Location": "/new"})
    done = perform(http={"url": f"{web.url}/old", "method": "POST", "body": "a=1"})
    assert (done.state, [request.body for request in web.at("/new")]) == ("succeeded", [b"a=1"])


def test_a_loop_of_redirects_ends(web):
    web.answer("/", 302, headers={"Location": "/"})
    assert "more than 10 redirects" in perform(http=web.url).message
