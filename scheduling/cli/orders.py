"""The `orders` subcommands."""

import argparse
from functools import partial
from typing import Any

from scheduling import access, orders
from scheduling.access.audit import Actor
from scheduling.cli.paging import paged
from scheduling.cli.previewing import carry_out
from scheduling.cli.terminal import Terminal, add_dry_run, moment, parameter
from scheduling.models import Chain, Order
from scheduling.monitoring import summaries

CHANGES = {
    "suspend": (orders.suspend, "hold an order at its step"),
    "resume": (orders.resume, "go on with a suspended order, or retry a failed step"),
    "move": (orders.move, "put an order at another step"),
    "remove": (orders.remove, "delete an order; its runs stay"),
}


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("add", help="add an order to a chain, or replace the one with this id")
    parser.add_argument("chain", metavar="CHAIN")
    parser.add_argument("--id", help="by default a random one")
    parser.add_argument("--param", action="append", type=parameter, default=[], metavar="K=V")
    parser.add_argument("--priority", type=int, help="higher goes first")
    parser.add_argument("--at", dest="start_at", type=moment, help="the earliest start")
    parser.add_argument("--step", help="the step at which it enters")
    parser.add_argument("--schedule", help="makes the order recur")
    parser.add_argument("--tz", dest="timezone", help="the zone of --at and --schedule")
    parser.set_defaults(handler=add)

    parser = subparsers.add_parser("list", help="list orders")
    parser.add_argument("--chain", metavar="CHAIN")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.set_defaults(handler=list_orders)

    for name, (operation, help) in CHANGES.items():
        parser = subparsers.add_parser(name, help=help)
        parser.add_argument("chain", metavar="CHAIN")
        parser.add_argument("id", metavar="ID")
        if name == "move":
            parser.add_argument("step", metavar="STEP")
        add_dry_run(parser)
        parser.set_defaults(handler=change, operation=operation)


def add(options: argparse.Namespace, terminal: Terminal) -> None:
    names = ("priority", "start_at", "step", "schedule", "timezone")
    keys = {name: value for name in names if (value := getattr(options, name)) is not None}
    order = orders.add(
        options.chain, options.id, actor=Actor.local("command"), params=dict(options.param), **keys
    )
    terminal.out(order.name)


def list_orders(options: argparse.Namespace, terminal: Terminal) -> None:
    found = Order.objects.select_related("chain__owner")
    if options.chain:
        found = found.filter(chain=access.find(Chain.objects.all(), options.chain))
    columns = ["chain", "id", "step", "state", "params", "reason"]
    orders_found = paged(found, size=100)  # each may have a megabyte of parameters
    terminal.rows(map(summaries.order_summary, orders_found), columns, options.json)


def change(options: argparse.Namespace, terminal: Terminal) -> None:
    order = orders.find(options.chain, options.id)
    step = [options.step] if "step" in options else []
    if not carry_out(
        partial(options.operation, order, *step, Actor.local("command")), options, terminal, order.name
    ):
        return
    changed = Order.objects.filter(pk=order.pk).first()
    terminal.out(
        f"The order {order.name} is {f'{changed.state} at {changed.step}' if changed else 'removed'}."
    )
