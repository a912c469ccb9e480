import argparse

from scheduling.cli.terminal import Terminal, TerminalCommand, moment

COLUMNS = ["job", "due_at", "starts_at", "ends_at", "wait", "reason", "finish_by", "in_time"]


class Command(TerminalCommand):
    help = "Say what will start, wait and end, and which deadlines will be kept."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--from", dest="first", type=moment, metavar="TIME", help="by default now")
        parser.add_argument("--to", dest="last", type=moment, metavar="TIME", help="by default a day later")
        parser.add_argument("--json", action="store_true", help="print one JSON array")
        parser.set_defaults(handler=show)


def show(options: argparse.Namespace, terminal: Terminal) -> None:
    from scheduling import forecast
    from scheduling.timetables import in_project_zone

    found = forecast.between(in_project_zone(options.first), in_project_zone(options.last), None)
    terminal.rows((each._asdict() for each in found.runs), COLUMNS, options.json)
    for note in found.notes:
        terminal.err(note)
