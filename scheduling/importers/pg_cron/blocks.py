"""The flow of control in a PL/pgSQL DO block, on the assumption that no statement fails."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from scheduling.importers.pg_cron.expressions import Tokens, split, words
from scheduling.importers.pg_cron.table import Table


@dataclass
class _Branch:
    """Each is None where only a server could tell."""

    runs: bool | None
    is_open: bool | None = True  # no earlier branch of the same IF has run

    def go_on(self, condition: bool | None) -> None:
        self.is_open = _both(self.is_open, None if self.runs is None else not self.runs)
        self.runs = _both(self.is_open, condition)


def _both(first: bool | None, second: bool | None) -> bool | None:
    return False if False in (first, second) else first and second


def reached(block: Iterable[Tokens], table: Table) -> Iterator[tuple[Tokens, bool]]:
    """Each plain statement that may run, and whether it is certain to. Conditions are judged as they come."""
    branches = [_Branch(True)]
    for statement in block:
        while statement and (rest := _enter(statement, branches, table)) is not None:
            statement = rest
        states = [branch.runs for branch in branches]
        if not statement or False in states:
            continue
        if statement[0].word in ("return", "exit", "continue"):
            branches[0].runs = None if None in states or len(statement) > 1 else False
        elif statement[0].word == "select" and len(parts := split(statement, "into")) > 1 and parts[1]:
            is_id = words(parts[0]) in (["select", "jobid"], ["select", "jobname"]) and None not in states
            table.variables[parts[1][0].word] = table.selected(statement) if is_id else None
        elif words(statement[1:2]) in ([":="], ["="]):
            table.variables[statement[0].word] = None
        yield statement, None not in states


def _enter(statement: Tokens, branches: list[_Branch], table: Table) -> Tokens | None:
    """Follow the keyword that leads the statement and return what comes after it, or None if none does."""
    keyword = statement[0].word
    head = split(statement, "loop" if keyword in ("for", "foreach", "while", "loop") else "then")[0]
    match keyword:
        case "declare":
            return statement[1:]
        case "begin":
            branches.append(_Branch(True))
            return statement[1:]
        case "else" | "exception":
            branches[-1].go_on(keyword == "else")
            return statement[1:]
        case "end":
            del branches[max(len(branches) - 1, 1) :]
            return []
        case "<":
            return statement[5:]  # <<label>>
        case "if":
            branches.append(_Branch(table.holds(head[1:])))
        case "elsif" | "elseif":
            branches[-1].go_on(table.holds(head[1:]))
        case "for" if words(head[2:5]) in (["in", "select", "jobid"], ["in", "select", "jobname"]):
            ids = table.variables[head[1].word] = table.selected(head[3:])
            branches.append(_Branch(None if ids is None else bool(ids)))
        case "case" | "for" | "foreach" | "while" | "loop":
            branches.append(_Branch(None))
        case "when":
            pass
        case _:
            return None
    return statement[len(head) + 1 :]
