"""Today's broker opens what a release stored, and delivers all that the release itself
delivered from it.

The saved plan is read by gateways and not by the broker, so saved_plan.rs tests it
through the SDK.
"""

import base64
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import pytest

from rig.compare import differences
from rig.home import Home, close, read_json_lines, stop, until
from rig.nats import Nats

ONE_OBSERVER = """\
version: 1
plugins: {audit: {builtin: jsonl}}
profiles: {work: {plugins: [audit]}}
"""


def delivered(home: Home, expected: Path) -> list[Any]:
    """What today's observer wrote in place of `expected/PLUGIN.PROFILE.jsonl`."""
    plugin, profile = expected.stem.split(".")
    count = len(read_json_lines(expected.read_text()))
    return read_json_lines(home.observed(profile, plugin, count))


@pytest.mark.parametrize("scenario", ["stopped", "killed"])
def test_data_folder(release: Path, home: Home, scenario: str) -> None:
    """`stopped` has a durable queue, a loss note and undelivered.v1. `killed` has
    SQLite's log and sources.v1.
    """
    folder = release / "stored" / scenario
    home.restore(folder)
    broker = home.serve()

    files = sorted((folder / "expected").iterdir())
    assert files
    for expected in files:
        released = read_json_lines(expected.read_text())
        # The broker makes up the id of a gap that it finds while it starts.
        assert differences(released, delivered(home, expected), ["gap.id"]) == [], (
            expected.name
        )
    stop(broker)


def test_event_file(release: Path, home: Home) -> None:
    file = release / "stored" / "events.jsonl"
    events = [line for line in read_json_lines(file.read_text()) if "gap" not in line]
    home.configure(ONE_OBSERVER)
    broker = home.serve()

    # The file records a block, which this configuration has no guard to repeat.
    assert "block -> allow" in home.run("replay", "--diff", str(file))

    home.run("replay", str(file))
    replayed = read_json_lines(home.observed("work", "audit", len(events)))
    for event in events:
        # A replayed event is a new event, with a source, a time and a decision of its
        # own.
        for field in ["id", "source", "time", "decision", "synthetic", "close_reason"]:
            event.pop(field, None)
    assert differences(events, replayed) == []
    stop(broker)


def restore_streams(nats: Nats, folder: Path) -> None:
    """Makes the release's streams again, byte for byte, with each consumer as far as it
    had come.
    """
    for stream in json.loads((folder / "streams.json").read_text()):
        name = stream["config"]["name"]
        nats.call(f"STREAM.CREATE.{name}", stream["config"])
        for message in stream["messages"]:
            body = (folder / message["file"]).read_bytes()
            nats.request(message["subject"], body, message["headers"])

        for consumer in stream["consumers"]:
            config = consumer["config"]
            path = f"{name}.{config['durable_name']}"
            nats.call(
                f"CONSUMER.DURABLE.CREATE.{path}",
                {"stream_name": name, "config": config},
            )
            for _ in range(consumer["acknowledged"]):
                delivery = nats.request(f"$JS.API.CONSUMER.MSG.NEXT.{path}", b"1")
                nats.request(delivery.reply_subject, b"+ACK")


def by_session(lines: list[Any]) -> dict[str, list[Any]]:
    """Groups events by their session, and gaps by their reason, since a fleet keeps
    only a session in order.
    """
    groups = defaultdict(list)
    for line in lines:
        key = line["gap"]["reason"] if "gap" in line else line["session_id"]
        groups[key].append(line)
    return dict(groups)


def subjects_holding(nats: Nats, text: str) -> set[str]:
    """The subjects of the events that contain the text."""
    subjects = set()
    listed = nats.call("STREAM.LIST", {"subject": "hookwire.work.audit.*"})
    for stream in listed["streams"] or []:
        name = stream["config"]["name"]
        first = max(stream["state"]["first_seq"], 1)
        for sequence in range(first, stream["state"]["last_seq"] + 1):
            message = nats.call(f"STREAM.MSG.GET.{name}", {"seq": sequence})["message"]
            if text.encode() in base64.b64decode(message["data"]):
                subjects.add(message["subject"])
    return subjects


@pytest.fixture
def nats(release: Path, home: Home) -> Nats:
    """A server with the release's streams. The home holds the data folder of the broker
    that wrote them.
    """
    folder = release / "stored" / "fleet"
    nats = Nats(home)
    restore_streams(nats, folder)
    home.restore(folder)
    home.environment["NATS_URL"] = nats.url
    return nats


def test_streams_and_unpublished_events(release: Path, home: Home, nats: Nats) -> None:
    broker = home.serve()
    expected = release / "stored" / "fleet" / "expected" / "audit.work.jsonl"
    released = by_session(read_json_lines(expected.read_text()))
    current = by_session(delivered(home, expected))
    assert current.keys() == released.keys()
    assert differences(released, current, ["gap.id"]) == []
    stop(broker)


def test_a_session_stays_in_its_partition(
    release: Path, home: Home, nats: Nats
) -> None:
    """During an upgrade both builds publish on the same subjects, and a session is in
    order only within one.
    """
    expected = release / "stored" / "fleet" / "expected" / "audit.work.jsonl"
    released_subjects = {}
    for line in read_json_lines(expected.read_text()):
        if "session_id" in line:
            released_subjects[line["session_id"]] = subjects_holding(nats, line["id"])
    assert released_subjects

    broker = home.serve()
    moved = {"hookwire", "hookwire~cursors", "hookwire~work~audit~v2"}
    until(
        "the old streams are drained and gone",
        lambda: set(nats.call("STREAM.NAMES")["streams"]) == moved,
    )
    events = []
    for session in released_subjects:
        payload = {"session_id": session, "text": f"new in session {session}"}
        events.append(
            {"hook": "on_stream_start", "profile": "work", "payload": payload}
        )
    close(home.fire(events))

    def published_subjects() -> dict[str, set[str]]:
        return {
            session: subjects_holding(nats, f"new in session {session}")
            for session in released_subjects
        }

    until("every event is published", lambda: all(published_subjects().values()))
    assert published_subjects() == released_subjects
    stop(broker)
