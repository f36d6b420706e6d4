"""The released commands, run against today's broker, still give the released JSON,
routes and metrics.
"""

import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pytest

from rig.compare import assert_settles, differences
from rig.home import Home, close, get, read_json_lines, temporary_home

# These texts are for people, and may be reworded.
WORDING = ["message", "detail"]

SAMPLE = re.compile(r"(?P<name>\w+)(?:\{(?P<labels>.*)\})? (?P<value>\S+)")
LABEL = re.compile(r'\w+="[^"]*"')
# These values are times, or count calls. A block cancels the calls to other guards, so
# their number varies.
VARYING_METRIC = re.compile(r"_seconds|^hookwire_calls_total")


@dataclass(frozen=True)
class Run:
    """A broker that has been given the release's commands, and still runs."""

    home: Home
    recorded: Path
    # Each command as the release's commands.json has it, but with today's output.
    commands: list[dict[str, Any]]
    http_address: str

    def released(self, name: str) -> str:
        return (self.recorded / name).read_text()


@pytest.fixture(scope="module")
def run(release: Path, build: Path) -> Iterator[Run]:
    recorded = release / "interface"
    with temporary_home(build) as home:
        shutil.copy(recorded / "hookwire.yaml", home.path)
        home.serve("--log-format", "json")
        close(
            home.fire([{"hook": "on_stream_start", "profile": "home", "payload": {}}])
        )
        home.tail(home.path / "tail.jsonl")

        commands = []
        for command in json.loads((recorded / "commands.json").read_text()):
            arguments = command["arguments"]
            printed = home.run(*arguments)
            output = json.loads(printed) if "--json" in arguments else None
            commands.append({"arguments": arguments, "output": output})

        status = json.loads(home.run("status", "--json"))
        yield Run(home, recorded, commands, status["listeners"]["http"])


def lines_not_found(
    released: list[Any], current: list[Any], varying: list[str]
) -> list[str]:
    """Looks for each released line in any place, because shadow guards answer in their
    own time.
    """
    unmatched = list(current)
    found = []
    for line in released:
        if not unmatched:
            found.append(f"no line is left for {line}")
            continue
        comparisons = [differences(line, candidate, varying) for candidate in unmatched]
        closest = min(comparisons, key=len)
        found += closest
        del unmatched[comparisons.index(closest)]
    return found


def test_emit(run: Run) -> None:
    released = json.loads(run.released("commands.json"))
    assert differences(released, run.commands, [*WORDING, "duration_micros"]) == []


def test_status(run: Run) -> None:
    released = json.loads(run.released("status.json"))
    varying = [
        *WORDING,
        *[
            "version",
            "pid",
            "plan_id",
            "listeners.http",
            "calls",
            "p50_micros",
            "p99_micros",
        ],
        *["seconds_left", "last_delivery_unix_nano", "last_event_unix_nano"],
    ]

    def compare() -> list[str]:
        return differences(
            released, json.loads(run.home.run("status", "--json")), varying
        )

    assert_settles(compare)


def read_tail(text: str) -> list[Any]:
    """Reads the events, without what depends on which plugin answered first."""
    events = read_json_lines(text)
    for event in events:
        decision = event.get("decision")
        if decision is None:
            continue
        steps = sorted(decision["steps"], key=lambda step: step["plugin"])
        if decision["verdict"] == "block":
            # A block cancels the calls to the guards that have not answered yet.
            steps = [step for step in steps if step["plugin"] == decision["decided_by"]]
        decision["steps"] = steps
    return events


def test_tail(run: Run) -> None:
    released = read_tail(run.released("tail.jsonl"))
    varying = [*WORDING, "id", "cwd", "time", "duration_micros"]

    def compare() -> list[str]:
        current = read_tail((run.home.path / "tail.jsonl").read_text())
        return lines_not_found(released, current, varying)

    assert_settles(compare)


def test_log_of_decisions(run: Run) -> None:
    released = read_json_lines(run.released("log.jsonl"))

    def compare() -> list[str]:
        log = read_json_lines((run.home.path / "broker.log").read_text())
        decisions = [line for line in log if line["message"] == "decision"]
        return lines_not_found(released, decisions, ["timestamp", "event"])

    assert_settles(compare)


def test_routes(run: Run) -> None:
    released = json.loads(run.released("routes.json"))
    current = {path: asdict(get(run.http_address, path)) for path in released}
    assert differences(released, current) == []


def read_metrics(text: str) -> set[str]:
    """The types and samples, in a form that does not depend on their order or on the
    order of labels.
    """
    facts = set()
    for line in text.splitlines():
        if line.startswith("# TYPE "):
            facts.add(line)
        elif sample := SAMPLE.fullmatch(line):
            labels = re.sub(r'version="[^"]*"', 'version="any"', sample["labels"] or "")
            series = f"{sample['name']}{{{','.join(sorted(LABEL.findall(labels)))}}}"
            facts.add(series)
            if not VARYING_METRIC.search(sample["name"]):
                facts.add(f"{series} {float(sample['value'])}")
    return facts


def test_metrics(run: Run) -> None:
    released = read_metrics(run.released("metrics.txt"))
    assert released

    def compare() -> list[str]:
        current = read_metrics(get(run.http_address, "/metrics").body)
        return [f"missing: {fact}" for fact in sorted(released - current)]

    assert_settles(compare)
