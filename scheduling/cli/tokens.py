"""The `tokens` subcommands."""

import argparse
from typing import Any

from django.contrib.auth import get_user_model

from scheduling import access
from scheduling.access.audit import Actor
from scheduling.cli.paging import paged
from scheduling.cli.terminal import Terminal, count
from scheduling.errors import NotFoundError
from scheduling.models import Token
from scheduling.operations import tokens

COLUMNS = ["id", "kind", "name", "prefix", "user", "job", "last_used_at", "revoked_at"]


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("create", help="print a new token, which cannot be shown again")
    parser.add_argument("name", metavar="NAME", help="what it is for")
    parser.add_argument("--user", help="whose rights it has; an API token needs one")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--job", help="make a trigger key, which can only start this job")
    kinds.add_argument("--metrics", action="store_true", help="make a token that can only read /metrics")
    parser.set_defaults(handler=create)

    parser = subparsers.add_parser("list", help="list tokens with their last use")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.set_defaults(handler=list_tokens)

    parser = subparsers.add_parser("revoke", help="end a token for good")
    parser.add_argument("id", metavar="ID", type=count)
    parser.set_defaults(handler=revoke)


def create(options: argparse.Namespace, terminal: Terminal) -> None:
    user = None if options.user is None else _user(options.user)
    job = None if options.job is None else access.find(access.jobs(user), options.job)
    kind = Token.Kind.TRIGGER if job else Token.Kind.METRICS if options.metrics else Token.Kind.API
    token, secret = tokens.issue(kind, options.name, Actor.local("command"), user, job)
    terminal.err(f"{kind.label} {token.pk} was created. Copy it now: it cannot be shown again.")
    terminal.out(secret)


def list_tokens(options: argparse.Namespace, terminal: Terminal) -> None:
    rows = (
        {column: getattr(token, column) for column in (*COLUMNS, "created_at")}
        | {"user": token.user and token.user.get_username(), "job": token.job and token.job.full_name}
        for token in paged(Token.objects.select_related("user", "job__owner"))
    )
    terminal.rows(rows, COLUMNS, options.json)


def revoke(options: argparse.Namespace, terminal: Terminal) -> None:
    if not (token := Token.objects.filter(pk=options.id).first()):
        raise NotFoundError(f"There is no token {options.id}. `tokens list` shows the ids.")
    tokens.revoke(token, Actor.local("command"))
    terminal.out(f"Token {token.pk} is revoked.")


def _user(name: str) -> Any:
    users = get_user_model()
    try:
        return users._default_manager.get_by_natural_key(name)
    except users.DoesNotExist:
        raise NotFoundError(f"There is no user {name!r}.") from None
