"""Records what a release prints: its help, its checked configuration, its JSON, its
routes and its metrics.

Usage: python -m record.interface BUILD_FOLDER RELEASE_FOLDER
"""

import json
import re
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from rig.home import Home, close, get, stop, temporary_home, write_json

ROUTES = ["/", "/metrics", "/healthz", "/readyz"]
# The time that observers, shadow guards and the log get to catch up with the commands.
SETTLE_SECONDS = 2


def emit(hook: str, payload: dict[str, Any], *options: str) -> list[str]:
    return [
        "emit",
        hook,
        "--profile",
        "work",
        "--json",
        *options,
        "--payload",
        json.dumps(payload),
    ]


def tool_call(tool: str, command: str, *options: str) -> list[str]:
    ids = {
        "session_id": "s1",
        "turn_id": "t1",
        "tool_call_id": "c1",
        "parent_session_id": "s0",
    }
    return emit(
        "pre_tool_call",
        {**ids, "tool_name": tool, "args": {"command": command}},
        *options,
    )


# Between them, these commands fill every field of the JSON output and give every metric
# a sample.
COMMANDS = [
    emit("on_stream_start", {"session_id": "s1"}),
    tool_call("terminal", "ls", "--explain"),
    tool_call("terminal", "deploy"),
    tool_call("shell", "push --force"),
    tool_call("patch", "ls"),
    emit("pre_llm_call", {"session_id": "s1", "user_message": "Hello"}),
    [
        "bypass",
        "rules",
        "--profile",
        "work",
        "--for",
        "10m",
        "--reason",
        "fixing its rules",
    ],
    tool_call("terminal", "push --force"),
]


def record_help(home: Home, folder: Path, command: list[str]) -> None:
    """Records the help of a command and of all the commands below it."""
    text = home.run(*command, "-h")
    (folder / f"{'.'.join(['hookwire', *command])}.txt").write_text(text)
    section = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", section, re.MULTILINE):
        if name != "help":
            record_help(home, folder, [*command, name])


def record_checks(home: Home, folder: Path) -> None:
    """Records the table of subscriptions that `hookwire check` prints for each
    configuration.
    """
    home.install_configurations(folder)
    for configuration in folder.glob("*.yaml"):
        table = home.run("check", configuration.name).partition("\n\n")[0]
        configuration.with_suffix(".checked.txt").write_text(table + "\n")


def record_routes(address: str, folder: Path) -> None:
    routes = {}
    for path in ROUTES:
        response = get(address, path)
        body = response.body
        routes[path] = {
            "status": response.status,
            "content_type": response.content_type,
        }
        if path == "/metrics":
            (folder / "metrics.txt").write_text(body)
        elif path != "/":
            routes[path]["body"] = body
    write_json(folder / "routes.json", routes)


def record_broker(home: Home, folder: Path) -> None:
    shutil.copy(folder / "hookwire.yaml", home.path)
    broker = home.serve("--log-format", "json")
    # Only the event of a host, and not that of a command, gives a profile the time of
    # its last event.
    close(home.fire([{"hook": "on_stream_start", "profile": "home", "payload": {}}]))
    tail = home.tail(folder / "tail.jsonl")

    commands = []
    for arguments in COMMANDS:
        output = home.run(*arguments)
        commands.append(
            {
                "arguments": arguments,
                "output": json.loads(output) if "--json" in arguments else None,
            }
        )
    write_json(folder / "commands.json", commands)

    time.sleep(SETTLE_SECONDS)
    status = json.loads(home.run("status", "--json"))
    write_json(folder / "status.json", status)
    record_routes(status["listeners"]["http"], folder)
    stop(tail)
    stop(broker)
    log = (home.path / "broker.log").read_text().splitlines(keepends=True)
    (folder / "log.jsonl").write_text(
        "".join(line for line in log if json.loads(line)["message"] == "decision")
    )


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    release = Path(sys.argv[2]).resolve()
    with temporary_home(build) as home:
        (release / "help").mkdir(exist_ok=True)
        record_help(home, release / "help", [])
        record_checks(home, release / "configuration")
    with temporary_home(build) as home:
        record_broker(home, release / "interface")


if __name__ == "__main__":
    main()
