"""What a job runs, and the parameters and variables that it gets."""

import re
import shlex
import textwrap
from collections.abc import Iterable

from scheduling.files.disk import read_text
from scheduling.importers.jobscheduler.elements import Element
from scheduling.importers.jobscheduler.tree import Tree
from scheduling.importers.translation import Draft

# An order's parameters are known only when it runs. Only their names pass through eval, never their values.
PREAMBLE = r"""# JobScheduler's names for the run and its parameters
export SCHEDULER_TASK_ID="$HOROLOG_RUN_ID" SCHEDULER_RETURN_VALUES="${HOROLOG_RETURN_FILE:-/dev/null}"
export SCHEDULER_JOB_CHAIN="${HOROLOG_CHAIN-}" SCHEDULER_ORDER_ID="${HOROLOG_ORDER_ID-}"
for _name in $(command -p awk 'BEGIN { for (n in ENVIRON) if (n ~ /^HOROLOG_PARAM_[A-Z0-9_]+$/) print n }')
do eval "export SCHEDULER_${_name#HOROLOG_}=\"\$$_name\""; done
"""
_UNSET = re.compile(
    r"\$\{?(SCHEDULER_(?!PARAM_|(?:JOB_NAME|TASK_ID|RETURN_VALUES|JOB_CHAIN|ORDER_ID)\b)\w+)",
)
_WINDOWS = re.compile(r"^[ \t]*+(@?echo off|rem |set \w+=)|%SCHEDULER_\w+%|\.(bat|cmd|exe)\b", re.I | re.M)
_SECRET = re.compile(r"passw|pwd|secret|token", re.IGNORECASE)


def command(tree: Tree, job: Element, draft: Draft) -> str:
    found = job.children("script", "process")
    for extra in found[:-1]:
        draft.differs(f"Only the last of its scripts is carried over, not this <{extra.tag}>.", extra.place)
    if not found:
        return cannot_run(draft, "It has no <script>.", job.place)
    script = found[-1]
    language = script.get("language", "shell").lower()
    if java_class := script.get("java_class"):
        script.skip()
        return cannot_run(draft, f"The Java class {java_class} needs JobScheduler's API.", script.place)
    if language != "shell":
        script.skip()
        return cannot_run(draft, f"Its {language} script needs JobScheduler's API.", script.place)
    text = _script(tree, script, draft) if script.tag == "script" else _process(script)
    if _WINDOWS.search(text):
        draft.differs("Its script is written for Windows.", script.place)
    for variable in _UNSET.findall(text):
        if variable not in draft.keys["env"]:
            draft.differs(f"Its script reads {variable}, which is not set here; add it to env.", script.place)
    return f"{PREAMBLE}\n{text}\n"


def cannot_run(draft: Draft, reason: str, place: str) -> str:
    """A command that fails with the reason, should someone resume the job as it is."""
    draft.differs(reason, place)
    return f"echo {shlex.quote(reason)} >&2; exit 1"


def _script(tree: Tree, script: Element, draft: Draft) -> str:
    includes = {include: tree.included(include, draft) for include in script.children("include")}
    parts = (
        part if isinstance(part, str) else f"\n{read_text(path)}\n" if (path := includes.get(part)) else ""
        for part in script.content
    )
    text = "".join(parts)
    # Indentation is content within a here-document or a quotation that spans lines.
    text = (
        text.strip()
        if "<<" in text or any(map(_leaves_quote_open, text.split("\n")))
        else textwrap.dedent(text).strip()
    )
    first_line = text.partition("\n")[0]
    if not first_line.startswith("#!") or first_line[2:].strip() == "/bin/sh":
        return text
    interpreter = shlex.join(first_line[2:].split())
    return f"exec {interpreter} /dev/fd/3 3<<'END_OF_JOBSCHEDULER_SCRIPT'\n{text}\nEND_OF_JOBSCHEDULER_SCRIPT"


def _leaves_quote_open(line: str) -> bool:
    return bool(line.count('"') % 2 or line.count("'") % 2)


def _process(process: Element) -> str:
    line = f'"{process.get("file")}" {process.get("param")}'.strip()
    return f"{line} || true" if process.flag("ignore_error", False) else line


def pairs(tree: Tree, groups: Iterable[Element], tag: str, draft: Draft) -> dict[str, str]:
    """The <param> or <variable> entries of the groups; the last of a name wins."""
    found: dict[str, Element] = {}
    for group in groups:
        for part in tree.expanded(group, draft):
            found |= {entry.get("name"): entry for entry in part.children(tag)}
            for entry in part.children(tag):
                entry.get("value")
            tree.report_unread(part, draft)
    for name, entry in found.items():
        if re.search(r"\$\{?[A-Za-z_]", entry.get("value")):
            draft.differs(f"JobScheduler expands the variable in {name}; here it stays text.", entry.place)
        if _SECRET.search(name):
            draft.note(f"{name} may be a secret. Take it out before this file goes into git.", entry.place)
    return {name: entry.get("value") for name, entry in found.items()}
