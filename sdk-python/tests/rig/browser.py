"""Chromium, and `hookwire ui` for it to look at."""

import contextlib
import re
import shutil
import subprocess

from playwright.sync_api import expect, sync_playwright

from rig import HOOKWIRE, PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@contextlib.contextmanager
def chromium():
    names = ["chromium", "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "this test needs Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def served_ui(env, command=("ui",)):
    """Runs a command that serves the web interface, and gives its link."""
    arguments = [HOOKWIRE, *command, "--port", "0"]
    with subprocess.Popen(arguments, env=env, stdout=subprocess.PIPE, text=True) as ui:
        try:
            links = (re.search(r"http://\S+", line) for line in ui.stdout)
            yield next(filter(None, links))[0]
        finally:
            ui.terminate()


class Tab:
    """A page of the web interface, which notes whatever a page must never do."""

    def __init__(self, browser, link, **options):
        self.origin = link.split("/?")[0]
        self.page = browser.new_context(**options).new_page()
        self.page.set_default_timeout(PATIENCE * 1000)
        self.faults = []
        self.page.on("pageerror", self.faults.append)
        self.page.on("dialog", self.faults.append)
        self.page.on("request", self._note_request)
        self.page.on("console", self._note_message)
        self.page.goto(link)

    def _note_request(self, request):
        if not request.url.startswith(f"{self.origin}/"):
            self.faults.append(request.url)

    def _note_message(self, message):
        # A refusal is logged too, and the tests ask for some.
        if not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    @property
    def main(self):
        return self.page.locator("main")

    def open(self, address):
        """Goes to a page, and waits until that has replaced the one before."""
        self.page.evaluate("document.querySelector('main').replaceChildren()")
        self.page.goto(f"{self.origin}/#/{address}")
        self.page.wait_for_selector("main h1")

    def shows(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def assert_sound(self):
        """Checks that no text has become an element, and that nothing sticks out."""
        assert self.faults == []
        assert self.main.locator("img, script, iframe, svg, style").count() == 0
        links = self.page.eval_on_selector_all("a", "all => all.map(a => a.href)")
        assert all(link.startswith(f"{self.origin}/#/") for link in links)
        assert "\u202e" not in self.main.inner_text()
        overflow = "document.documentElement.scrollWidth - innerWidth"
        assert self.page.evaluate(overflow) <= 0, self.page.url
