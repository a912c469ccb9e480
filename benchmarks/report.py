"""The table: figures, their ratios and their targets."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

Unit = Callable[[float], str]


class Row(NamedTuple):
    work: str
    horolog: str
    against: str = ""
    ratio: str = ""
    target: str = ""
    holds: bool | None = None


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.{0 if value >= 0.1 else 1}f} ms"


def per_second(value: float) -> str:
    return f"{value:,.0f}/s"


def megabytes(value: float) -> str:
    return f"{value / 1e6:.0f} MB"


def of_a_core(value: float) -> str:
    return f"{value:.1%} of a core"


def under(work: str, value: float, limit: float, unit: Unit = seconds) -> Row:
    return Row(work, unit(value), target=f"under {unit(limit)}", holds=value < limit)


def growth(work: str, large: float, base: str, small: float, most: float, unit: Unit = seconds) -> Row:
    """Horolog against itself at a smaller size."""
    ratio = large / small
    return Row(
        work, unit(large), f"{base}: {unit(small)}", f"{ratio:.2f}", f"at most {most:g}", ratio <= most
    )


def speed(work: str, ours: str, peer: str, theirs: str, ratio: float, least: float) -> Row:
    """`ratio` says how many times as fast as the peer Horolog is."""
    return Row(work, ours, f"{peer}: {theirs}", f"{ratio:.2f}", f"at least {least:g}", ratio >= least)


def table(rows: Iterable[Row]) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    lines = [("Work", "Horolog", "Against", "Ratio", "Target", "Holds"), ("---",) * len(Row._fields)]
    lines += [(*row[:-1], verdicts[row.holds]) for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
