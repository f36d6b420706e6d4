"""Has a release write each of its stored formats, and records what the same release
then reads from them.

Usage: python -m record.stored BUILD_FOLDER RELEASE_FOLDER

Each scenario becomes a folder with `data/`, which is the home's data folder as the
release left it; `hookwire.yaml`, the configuration that opens it; and
`expected/PLUGIN.PROFILE.jsonl`, the lines that each observer then writes.
"""

import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from rig.home import (
    Home,
    close,
    kill,
    replace_folder,
    stop,
    temporary_home,
    until,
    write_json,
)
from rig.nats import Nats

# While the files are written, the observers are plugins that dial in and never do, so
# that their events wait.
ABSENT_OBSERVERS = """\
version: 1
budgets: {pre_tool_call: 60s}
limits: {drain: 200ms}
plugins:
  audit:
    token: token-of-the-auditor
    hooks: {"*": observe}
    delivery: durable
    queue: {events: 4}
  recent: {token: token-of-the-watcher, hooks: {"*": observe}}
  rules:
    builtin: policy
    hooks: {pre_tool_call: {role: veto, tools: [terminal], deadline: 30s}}
    config:
      rules: [{when: 'args.command.contains("--force")', block: Nothing by force.}]
profiles:
  work: {plugins: [audit, recent, rules]}
  home: {plugins: [audit]}
"""
PRESENT_OBSERVERS = """\
version: 1
plugins:
  audit: {builtin: jsonl, delivery: durable}
  recent: {builtin: jsonl}
profiles:
  work: {plugins: [audit, recent]}
  home: {plugins: [audit]}
"""
ON_NATS = """\
version: 1
limits: {drain: 200ms}
store:
  nats: {url: "${NATS_URL}", partitions: 4, consume: all}
plugins:
  audit: {builtin: jsonl, delivery: durable, queue: {bytes: 16MiB}}
profiles:
  work: {plugins: [audit]}
"""


def numbered(number: int, profile: str = "work", session: str = "") -> dict[str, Any]:
    """An event that opens no session or turn. Its number tells it from the others."""
    payload = {"n": number, "session_id": session, "text": 'Grüße, "世界"\n'}
    return {"hook": "on_stream_start", "profile": profile, "payload": payload}


def tool_call(number: int, command: str) -> dict[str, Any]:
    ids = {
        "session_id": "s1",
        "turn_id": "t1",
        "tool_call_id": f"c{number}",
        "parent_session_id": "s0",
    }
    payload = {
        "n": number,
        **ids,
        "tool_name": "terminal",
        "args": {"command": command},
    }
    return {"hook": "pre_tool_call", "profile": "work", "payload": payload}


def move_clock_ahead(home: Home) -> None:
    """Dates all that is written a century ahead, so that no record expires and the
    tests need not edit any file.
    """
    library = subprocess.check_output(
        ["faketime", "now", "printenv", "LD_PRELOAD"], text=True
    ).strip()
    home.environment |= {
        "LD_PRELOAD": library,
        "FAKETIME": "+100y",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


def keep(home: Home, folder: Path, configuration: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    replace_folder(home.path / "data", folder / "data")
    (folder / "hookwire.yaml").write_text(configuration)
    (folder / "expected").mkdir()


def record_expected(home: Home, folder: Path, line_counts: dict[str, int]) -> None:
    """Opens a scenario in a fresh home. `line_counts` says how many lines to wait for,
    by `PLUGIN.PROFILE`.
    """
    home.restore(folder)
    broker = home.serve()
    for name, count in line_counts.items():
        plugin, profile = name.split(".")
        (folder / "expected" / f"{name}.jsonl").write_text(
            home.observed(profile, plugin, count)
        )
    stop(broker)


def record_stopped(build: Path, folder: Path) -> None:
    """A broker that stopped in order with full queues, and then a gateway that ended
    while the broker was away.
    """
    with temporary_home(build) as home:
        move_clock_ahead(home)
        home.configure(ABSENT_OBSERVERS)
        broker = home.serve()
        for call in [tool_call(0, "ls"), tool_call(1, "push --force")]:
            home.run(
                "emit",
                call["hook"],
                "--profile",
                "work",
                "--payload",
                json.dumps(call["payload"]),
            )
        close(
            home.fire(
                [*[numbered(number) for number in range(2, 7)], numbered(7, "home")]
            )
        )
        stop(broker)
        close(home.fire([numbered(8), numbered(9)]))
        keep(home, folder, PRESENT_OBSERVERS)
    with temporary_home(build) as home:
        record_expected(
            home, folder, {"audit.work": 6, "audit.home": 1, "recent.work": 2}
        )


def record_killed(build: Path, folder: Path) -> None:
    """A broker that was killed with its gateway, so that the events are still in
    SQLite's write-ahead log.
    """
    with temporary_home(build) as home:
        move_clock_ahead(home)
        home.configure(ABSENT_OBSERVERS)
        broker = home.serve()
        gateway = home.fire([numbered(0), numbered(1), numbered(2, "home")])
        until(
            "the events are on disk",
            lambda: home.plugin_status("home", "audit")["queued"] == 1,
        )
        kill(gateway)
        kill(broker)
        keep(home, folder, PRESENT_OBSERVERS)
    with temporary_home(build) as home:
        record_expected(
            home, folder, {"audit.work": 3, "audit.home": 2, "recent.work": 2}
        )


def record_event_file(build: Path, file: Path) -> None:
    """The `jsonl` plugin's file, with a gap, decisions, and the synthetic events that
    close a turn.
    """
    with temporary_home(build) as home:
        home.configure(
            ABSENT_OBSERVERS.replace("token: token-of-the-watcher", "builtin: jsonl")
        )
        kill(home.serve())
        broker = home.serve()
        opening = {
            "n": 0,
            "session_id": "s1",
            "turn_id": "t1",
            "parent_session_id": "s0",
            "user_message": "Grüße",
        }
        turn = [{"hook": "pre_llm_call", "profile": "work", "payload": opening}]
        close(home.fire([*turn, tool_call(1, "ls"), tool_call(2, "push --force")]))
        file.write_text(home.observed("work", "recent", 7))
        stop(broker)


def export_streams(nats: Nats, folder: Path) -> None:
    """Writes each message's bytes to a file, and all else about the streams to
    streams.json.
    """
    (folder / "messages").mkdir()
    streams = []
    for stream in nats.call("STREAM.LIST")["streams"]:
        name = stream["config"]["name"]
        messages = []
        for sequence in range(1, stream["state"]["last_seq"] + 1):
            message = nats.call(f"STREAM.MSG.GET.{name}", {"seq": sequence})["message"]
            file = f"messages/{message['subject']}.{sequence}.pb"
            (folder / file).write_bytes(base64.b64decode(message["data"]))
            header_lines = (
                base64.b64decode(message.get("hdrs", "")).decode().splitlines()[1:]
            )
            headers = dict(line.split(": ", 1) for line in header_lines if line)
            messages.append(
                {"subject": message["subject"], "headers": headers, "file": file}
            )
        consumers = [
            {
                "config": consumer["config"],
                "acknowledged": consumer["ack_floor"]["consumer_seq"],
            }
            for consumer in nats.call(f"CONSUMER.LIST.{name}")["consumers"]
        ]
        streams.append(
            {"config": stream["config"], "messages": messages, "consumers": consumers}
        )
    write_json(folder / "streams.json", streams)


def record_fleet(build: Path, folder: Path) -> None:
    """Streams with delivered events, waiting events and a gap, and a broker that
    stopped while NATS was away.
    """
    sessions = ["a", "b", "c", "d"]
    with temporary_home(build) as home, temporary_home(build) as reader:
        nats = Nats(home)
        home.environment["NATS_URL"] = reader.environment["NATS_URL"] = nats.url

        home.configure(ON_NATS)
        broker = home.serve()
        close(
            home.fire(
                [numbered(number, session=sessions[number]) for number in range(2)]
            )
        )
        home.observed("work", "audit", 2)
        stop(broker)
        shutil.rmtree(home.path / "data" / "audit")

        # The gateway's loss note becomes the gap on the streams.
        close(home.fire([numbered(100)]))
        home.configure(ON_NATS.replace("consume: all", "consume: none"))
        broker = home.serve()
        close(
            home.fire(
                [
                    numbered(number, session=sessions[number % 4])
                    for number in range(2, 10)
                ]
            )
        )

        stop(nats.process)
        gateway = home.fire([numbered(101)])
        until(
            "the waiting event is noted",
            (home.path / "data" / "unpublished.v1" / "audit.work").exists,
        )
        stop(broker)
        kill(gateway)
        shutil.rmtree(home.path / "data" / "losses.d")
        keep(home, folder, ON_NATS)

        nats.start()
        export_streams(nats, folder)
        record_expected(reader, folder, {"audit.work": 10})


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    stored = Path(sys.argv[2]).resolve() / "stored"
    stored.mkdir(exist_ok=True)
    record_stopped(build, stored / "stopped")
    record_killed(build, stored / "killed")
    record_event_file(build, stored / "events.jsonl")
    record_fleet(build, stored / "fleet")


if __name__ == "__main__":
    main()
