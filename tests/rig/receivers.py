"""A real SMTP server and a real HTTP server on loopback, which record what arrives.

    with SmtpReceiver() as smtp, HttpReceiver() as web:
        env = {"HOROLOG_EMAIL_URL": smtp.url, "HOROLOG_ALERT_OPS": f"json://{web.address}/ops"}
        web.answer("/ops", 503)
        ...
        wait_for(lambda: smtp.messages)[0]["Subject"], web.at("/ops")[0].json()

The port is known from the start and stays the same, so a receiver can begin late: `with
HttpReceiver(started=False) as web`, then `web.start()`. `stop()` and `start()` make an outage.
"""

import email
import email.policy
import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from aiosmtpd.controller import Controller

from tests.rig.servers import LOOPBACK, free_port
from tests.rig.waiting import DEADLINE


class Receiver:
    def __init__(self, started=True):
        self.host, self.port = LOOPBACK, free_port()
        self.address = f"{self.host}:{self.port}"
        self._started = started
        self._server = None

    def __enter__(self):
        if self._started:
            self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class SmtpReceiver(Receiver):
    """`messages` holds `EmailMessage`s, each with the envelope's `recipients`.

    `refused` maps an address to the reply that it gets, such as "550 No such user".
    """

    def __init__(self, started=True):
        super().__init__(started)
        self.url = f"smtp://{self.address}"
        self.messages = []
        self.refused = {}

    def start(self):
        self._server = Controller(self, self.host, self.port, ready_timeout=DEADLINE, server_hostname="rig")
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop()
            self._server = None

    def to(self, address):
        return [message for message in self.messages if address in message.recipients]

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address not in self.refused:
            envelope.rcpt_tos.append(address)
        return self.refused.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = list(envelope.rcpt_tos)
        self.messages.append(message)
        return "250 OK"


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


class HttpReceiver(Receiver):
    """`requests` holds what arrived. Every path answers 200 until `answer` or `handle` says otherwise."""

    def __init__(self, started=True):
        super().__init__(started)
        self.url = f"http://{self.address}"
        self.requests = []
        self._handlers = {}

    def start(self):
        self._server = ThreadingHTTPServer((self.host, self.port), _Handler)
        self._server.receiver = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def at(self, path):
        return [request for request in self.requests if request.path == path]

    def answer(self, path, status=200, body=b"", headers=None):
        self.handle(path, lambda request: (status, body, headers or {}))

    def handle(self, path, handler):
        """`handler(request)` may block. It returns the status, bytes or an iterator of them, and headers."""
        self._handlers[path] = handler

    def _receive(self, request):
        self.requests.append(request)
        return self._handlers.get(request.path, lambda request: (200, b"", {}))(request)


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        target, content = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, target.path, target.query, self.headers, content)
        status, body, headers = self.server.receiver._receive(request)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = respond  # noqa: N815

    def log_message(self, *_):
        pass
