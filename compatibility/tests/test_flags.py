"""Every released command still takes its released arguments. The descriptions in the
help may change.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from rig.home import Home

OPTION = re.compile(r" +(?:(?P<short>-\w), )?(?P<long>--[\w-]+)(?: (?P<value>\[?<))?")
POSITIONAL = re.compile(r"  (?P<bracket>[<\[])\w+[>\]](?P<repeated>\.\.\.)?")
NOTE = re.compile(r"\[(default|env|possible values): ([^\]]*)\]")


@dataclass(frozen=True)
class Usage:
    """What the help of one command promises."""

    # Each fact is a sentence that a later build must keep true, such as `--suite
    # accepts sdk`.
    facts: set[str]
    # The flags and positional arguments without which the command does not run.
    required: set[str]


def section(text: str, heading: str) -> list[str]:
    return text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0].splitlines()


def facts_in_notes(argument: str, line: str) -> set[str]:
    facts = set()
    for kind, text in NOTE.findall(line):
        if kind == "possible values":
            facts |= {f"{argument} accepts {value}" for value in text.split(", ")}
        else:
            facts.add(f"{argument} has the {kind} {text}")
    return facts


def read_help(text: str) -> Usage:
    synopsis = text.partition("Usage: ")[2].partition("\n")[0]
    required = set(re.findall(r"--\w[\w-]*", synopsis))
    facts = set()

    for number, line in enumerate(section(text, "Arguments"), start=1):
        positional = POSITIONAL.match(line)
        assert positional, f"cannot read this line of the help: {line}"
        name = f"argument {number}"
        facts.add(f"{name} exists")
        if positional["bracket"] == "<":
            required.add(name)
        if positional["repeated"]:
            facts.add(f"{name} may be repeated")
        facts |= facts_in_notes(name, line)

    for line in section(text, "Options"):
        option = OPTION.match(line)
        assert option, f"cannot read this line of the help: {line}"
        name = option["long"]
        value = {None: "no value", "<": "a value", "[<": "an optional value"}[
            option["value"]
        ]
        facts.add(f"{name} takes {value}")
        if option["short"]:
            facts.add(f"{name} is also {option['short']}")
        facts |= facts_in_notes(name, line)

    return Usage(facts, required)


def test_every_command_keeps_its_arguments(release: Path, home: Home) -> None:
    files = sorted((release / "help").iterdir())
    assert files
    broken = []
    for file in files:
        command = file.stem.split(".")
        released = read_help(file.read_text())
        current = read_help(home.run(*command[1:], "-h"))
        for fact in sorted(released.facts - current.facts):
            broken.append(f"{' '.join(command)}: no longer true: {fact}")
        for argument in sorted(current.required - released.required):
            broken.append(f"{' '.join(command)}: {argument} is now required")
    assert not broken, "\n".join(broken)
