import io
import tomllib
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from django.core.management import call_command

from scheduling.models import Job

SAMPLES = Path(__file__).parents[2] / "data" / "samples"

# The ordinary ways in which people save a text file.
SAVINGS = {
    "byte order mark": lambda content: b"\xef\xbb\xbf" + content,
    "CRLF": lambda content: content.replace(b"\n", b"\r\n"),
    "Notepad": lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n").rstrip(),
    "CR": lambda content: content.replace(b"\n", b"\r"),
    "no last line break": bytes.rstrip,
    "blank lines at the end": lambda content: content + b"\n \t\n\n",
}


class Printed(NamedTuple):
    out: str
    err: str

    @property
    def tables(self):
        return tomllib.loads(self.out)

    @property
    def jobs(self):
        return self.tables["jobs"]


def jobs(*arguments):
    out, err = io.StringIO(), io.StringIO()
    call_command("jobs", *map(str, arguments), stdout=out, stderr=err)
    return Printed(out.getvalue(), err.getvalue())


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).removeprefix("\n"), encoding="utf-8")
    return path


def stored(name):
    return Job.objects.get(name=name)
