"""A real browser."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.rig.waiting import DEADLINE

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@contextmanager
def chromium(address):
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        assert program, "chromium is not on PATH; bin/test installs it"
        context = playwright.chromium.launch(executable_path=program, args=OFFLINE).new_context(
            base_url=address
        )
        context.set_default_timeout(DEADLINE * 1000)
        expect.set_options(timeout=DEADLINE * 1000)
        yield context


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()
