"""Runs a plugin's command-line subcommand, as `hermes NAME …` would have.

Hermes gives each such command a new process, and plugins count on that: they print,
exit, and start children that print. So the sidecar starts a copy of itself, which loads
the plugin and runs the command. The copy's callbacks pass through the sidecar.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

from hookwire import Event, HostError
from hookwire._host import call_back

# The variable that makes a process the copy. It holds a `Request` as JSON.
REQUEST_VARIABLE = "HOOKWIRE_SUBCOMMAND"
MAX_OUTPUT_BYTES = 2 << 20
POLL_SECONDS = 0.05


class Subcommand(NamedTuple):
    """The arguments of `ctx.register_cli_command`."""

    description: str
    set_up: Callable[..., object]
    handler: Callable[..., object] | None


class Request(NamedTuple):
    """What the copy is to run."""

    name: str
    argv: list[str]
    descriptor: int
    """The copy's end of the socket for its callbacks."""


def run_in_child(name: str, event: Event) -> dict[str, object]:
    """Returns the subcommand's output and exit code. Cancelling the event kills it."""
    ours, theirs = socket.socketpair()
    with (
        Connection(ours.detach()) as connection,
        theirs,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        request = Request(name, event.payload.get("argv") or [], theirs.fileno())
        child = subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:]],
            env={**os.environ, REQUEST_VARIABLE: json.dumps(request)},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[theirs.fileno()],
        )
        try:
            while child.poll() is None and not event.is_cancelled:
                if connection.poll(POLL_SECONDS):
                    _pass_callback_on(connection, event)
        finally:
            child.kill()
        code = child.wait()
        return {
            "stdout": _read(stdout),
            "stderr": _read(stderr),
            "exit_code": code if code >= 0 else 128 - code,
        }


def take_request() -> Request | None:
    """Returns what this process is to run, if it is a copy."""
    request = os.environ.pop(REQUEST_VARIABLE, None)
    return None if request is None else Request(*json.loads(request))


def call_back_through(connection: Connection, kind: str, arguments: object) -> Any:
    """Makes a callback from the copy."""
    connection.send((kind, arguments))
    result = connection.recv()
    if isinstance(result, HostError):
        raise result
    return result


def run(subcommands: Mapping[str, Subcommand], request: Request) -> object:
    """Runs the subcommand in this process, and returns what its handler does."""
    subcommand = subcommands[request.name]
    parser = argparse.ArgumentParser(
        f"hermes {request.name}",
        description=subcommand.description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(command=request.name, func=lambda _: parser.print_help())
    subcommand.set_up(parser)
    if subcommand.handler is not None:
        parser.set_defaults(func=subcommand.handler)
    sys.argv = ["hermes", request.name, *request.argv]
    arguments = parser.parse_args(request.argv)
    try:
        return arguments.func(arguments)
    except EOFError:
        sys.exit(
            f"`hermes {request.name}` found no input, since a sidecar's subcommand "
            "gets none; pass the answer as an option, or leave the plugin in Hermes"
        )


def _pass_callback_on(connection: Connection, event: Event) -> None:
    try:
        connection.send(call_back(event._job, *connection.recv()))
    except HostError as error:
        connection.send(error)


def _read(output: IO[bytes]) -> str:
    output.seek(0)
    text = output.read(MAX_OUTPUT_BYTES).decode(errors="replace")
    if output.read(1):
        text += "\n[hookwire has cut this output at 2 MiB.]\n"
    return text
