"""Follows docs/tutorial.md in one shell, as a reader would.

The label of each fenced code block says what the test does with the block:

- `console tutorial`: each `$` line is run. The command must succeed, and must print
  the lines below it, in that order. In those lines, `…` stands for any text.
- `LANGUAGE file=NAME`: the block is saved in the tutorial's folder under that name.
- `text spans`: the tracer must have sent this tree of spans.
- `sh phoenix`: the block is not run, but must install the tested version of Phoenix.

The test departs from the tutorial in two ways, which both save time. Instead of
installing hookwire, which test_install.py covers, it links to the environment that
scripts/test has made. Instead of starting Phoenix, which test_tracer_phoenix.py covers,
it sends the traces to a small collector.
"""

import contextlib
import gzip
import os
import re
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)

from rig import ROOT, TOOLS, until
from rig.home import TemporaryHome

TUTORIAL = ROOT / "docs/tutorial.md"
PHOENIX_URL = "http://127.0.0.1:6006"

# The commands that install hookwire, and what the test runs in their place.
SHORTCUTS = {
    "python3 -m venv ~/hookwire-tutorial/venv": (
        "mkdir ~/hookwire-tutorial && "
        f"ln -s '{TOOLS / 'hookwire'}' ~/hookwire-tutorial/venv"
    ),
    "pip install ./sdk-python": "test -f ./sdk-python/pyproject.toml",
}


class Collector(HTTPServer):
    """An OTLP backend on loopback that keeps the spans it is sent."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), CollectorHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans = []

    def tree(self, parent=b"", depth=0):
        """Lists the names of the spans under `parent`, indented by their depth."""
        children = [span for span in self.spans if span.parent_span_id == parent]
        children.sort(key=lambda span: span.start_time_unix_nano)

        lines = []
        for span in children:
            lines.append("  " * depth + span.name)
            lines += self.tree(span.span_id, depth + 1)
        return lines


class CollectorHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["content-length"])))
        spans = []
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                spans += scope.spans
        # The batch is added in one step, so that the test never sees a part of it.
        self.server.spans += spans

        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


@contextlib.contextmanager
def running_collector():
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.05,)).start()
        try:
            yield collector
        finally:
            collector.shutdown()


class Terminal:
    """One bash process, which keeps its folder, variables and jobs between commands."""

    def __init__(self, bash, scratch):
        self._bash = bash
        self._output = scratch / "output"
        self._status = scratch / "status"

    def run(self, command):
        """Runs a command, which must succeed, and returns what it printed."""
        self._status.write_text("")
        self._bash.stdin.write(
            f"{{ {command}\n}} </dev/null >{self._output} 2>&1\n"
            f"echo $? >{self._status}\n"
        )
        self._bash.stdin.flush()

        status = until(self._status.read_text, f"`{command}` ends")
        printed = self._output.read_text()
        assert int(status) == 0, f"`{command}` failed:\n{printed}"
        return printed


@contextlib.contextmanager
def open_terminal(home):
    """Opens a terminal in the checkout, for a user whose home folder is `home`."""
    bash = subprocess.Popen(
        ["bash"],
        cwd=ROOT,
        env={"HOME": str(home), "PATH": os.environ["PATH"]},
        stdin=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with bash:
        try:
            yield Terminal(bash, home)
        finally:
            # If a step has failed, the broker is still running in the background.
            os.killpg(bash.pid, signal.SIGKILL)


def blocks():
    """Lists the label and the text of each of the tutorial's code blocks."""
    pattern = r"^```(.*?)\n(.*?)^```$"
    return re.findall(pattern, TUTORIAL.read_text(), re.DOTALL | re.MULTILINE)


def shows(printed, expected_lines):
    """Says whether `printed` has the expected lines in order, however it is spaced."""
    # The searches share one iterator, so each starts where the last one ended.
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for expected in expected_lines:
        parts = " ".join(expected.split()).split("…")
        pattern = ".*".join(re.escape(part) for part in parts)
        if not any(re.search(pattern, line) for line in lines):
            return False
    return True


def run_step(terminal, command, expected_lines):
    if command.startswith("tail "):
        # An observer writes its file a moment after the event.
        until(
            lambda: shows(terminal.run(f"{command} || true"), expected_lines),
            f"`{command}` prints {expected_lines}",
        )
        return

    printed = terminal.run(command)
    assert shows(printed, expected_lines), f"`{command}` printed:\n{printed}"


def run_console_block(terminal, text):
    text = text.replace("\\\n", " ")

    for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, *expected_lines = step.splitlines()
        run_step(terminal, SHORTCUTS.get(command, command), expected_lines)


def wait_for_trace(collector, text):
    until(collector.tree, "the turn's trace arrives")
    assert collector.tree() == text.splitlines()


def check_phoenix_version(text):
    packages = re.search(r"pip install (.*)", text)[1]
    assert packages in (ROOT / "scripts/test").read_text()


def test_the_tutorial_works_as_written():
    with (
        TemporaryHome() as home,
        running_collector() as collector,
        open_terminal(Path(home)) as terminal,
    ):
        folder = Path(home) / "hookwire-tutorial"
        for label, text in blocks():
            if label == "console tutorial":
                run_console_block(terminal, text)
            elif " file=" in label:
                file = folder / label.partition(" file=")[2]
                file.write_text(text.replace(PHOENIX_URL, collector.url))
            elif label == "text spans":
                wait_for_trace(collector, text)
            elif label == "sh phoenix":
                check_phoenix_version(text)
            else:
                raise AssertionError(f"no test runs a block labelled `{label}`")

        # The tutorial's last step has told the broker to stop.
        terminal.run("wait")
        assert collector.spans, "the tutorial shows no trace"
