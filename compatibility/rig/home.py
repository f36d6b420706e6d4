"""Runs the programs of a build in a temporary home, and leaves no process behind."""

import http.client
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 60


def until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.05)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def read_json_lines(text: str) -> list[Any]:
    """Parses each whole line. A line that is still being written is left out."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


@dataclass(frozen=True)
class Response:
    status: int
    content_type: str | None
    body: str


def get(address: str, path: str) -> Response:
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)
    with closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
    return Response(response.status, response.getheader("content-type"), body)


def replace_folder(source: Path, destination: Path) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    # A plain copy gives each file a new time, so the age of the checkout plays no part.
    shutil.copytree(source, destination, copy_function=shutil.copy)


class Home:
    """A temporary home, with a build's `hookwire` and its scripted gateway."""

    def __init__(self, build: Path, path: Path, cleanup: ExitStack) -> None:
        self.path = path
        self.hookwire = build / "hookwire"
        self.scripted_gateway = build / "examples" / "scripted_gateway"
        self.cleanup = cleanup
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(path),
            "HOOKWIRE_HOME": str(path),
        }

    def configure(self, text: str) -> None:
        (self.path / "hookwire.yaml").write_text(text)

    def restore(self, scenario: Path) -> None:
        """Copies a recorded data folder, and the configuration that opens it."""
        replace_folder(scenario / "data", self.path / "data")
        shutil.copy(scenario / "hookwire.yaml", self.path)

    def install_configurations(self, folder: Path) -> None:
        """Copies the configurations, and provides the certificates and the variable
        that they name.
        """
        shutil.copytree(folder, self.path, dirs_exist_ok=True)
        key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:prime256v1",
            "-nodes",
            "-keyout",
            "tls.key",
        ]
        certificate = ["-x509", "-subj", "/CN=localhost", "-out", "tls.crt"]
        subprocess.run(
            ["openssl", "req", *key, *certificate],
            cwd=self.path,
            check=True,
            capture_output=True,
        )
        shutil.copy(self.path / "tls.crt", self.path / "tls.ca")
        self.environment["MARKER"] = "m4rk3r"

    def run(self, *arguments: str) -> str:
        """Runs a command that must succeed, and returns its standard output."""
        return subprocess.check_output(
            [self.hookwire, *arguments], env=self.environment, cwd=self.path, text=True
        )

    def spawn(self, *command: str | Path, **streams: Any) -> subprocess.Popen[str]:
        """Starts a process, which is killed with the home at the latest."""
        process = subprocess.Popen(
            command, env=self.environment, cwd=self.path, text=True, **streams
        )
        self.cleanup.callback(kill, process)
        return process

    def serve(self, *arguments: str) -> subprocess.Popen[str]:
        """Starts the broker, with its log in broker.log, and waits until it is up."""
        with (self.path / "broker.log").open("a") as log:
            broker = self.spawn(self.hookwire, "serve", *arguments, stderr=log)
        self.run("status", "--wait", f"{PATIENCE_SECONDS}s")
        return broker

    def tail(self, file: Path) -> subprocess.Popen[str]:
        """Starts `hookwire tail --json` with its output in the file, and waits until it
        follows.
        """
        command = ["tail", "--json", "--payloads"]
        with file.open("w") as lines:
            tail = self.spawn(
                self.hookwire, *command, stdout=lines, stderr=subprocess.PIPE
            )
        assert tail.stderr
        # The command says on standard error that it has begun to follow.
        tail.stderr.readline()
        return tail

    def fire(self, events: list[dict[str, Any]]) -> subprocess.Popen[str]:
        """Starts a gateway and fires the events. The gateway lives until `close` or
        `kill` ends it.
        """
        gateway = self.spawn(
            self.scripted_gateway, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert gateway.stdin and gateway.stdout
        gateway.stdout.readline()
        for event in events:
            print(json.dumps(event), file=gateway.stdin, flush=True)
            gateway.stdout.readline()
        return gateway

    def plugin_status(self, profile: str, plugin: str) -> Any:
        profiles = json.loads(self.run("status", "--json"))["profiles"]
        plugins = next(
            entry["plugins"] for entry in profiles if entry["name"] == profile
        )
        return next(entry for entry in plugins if entry["name"] == plugin)

    def observed(self, profile: str, plugin: str, count: int) -> str:
        """The event file of a `jsonl` plugin, once it has this many lines and nothing
        is queued.
        """
        file = self.path / "data" / plugin / profile / "events.jsonl"
        until(
            f"{profile}/{plugin} has {count} lines",
            lambda: file.exists() and file.read_text().count("\n") >= count,
        )
        until(
            f"{profile}/{plugin} has nothing queued",
            lambda: self.plugin_status(profile, plugin)["queued"] == 0,
        )
        return file.read_text()


@contextmanager
def temporary_home(build: Path) -> Iterator[Home]:
    # The home holds Unix sockets, whose paths must be short, and TMPDIR may be long.
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        ExitStack() as cleanup,
    ):
        yield Home(build, Path(folder), cleanup)


def close(gateway: subprocess.Popen[str]) -> None:
    """Ends the gateway's input, so that it says goodbye and exits."""
    gateway.communicate(timeout=PATIENCE_SECONDS)


def stop(process: subprocess.Popen[str]) -> None:
    process.send_signal(signal.SIGTERM)
    process.wait(PATIENCE_SECONDS)


def kill(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()
