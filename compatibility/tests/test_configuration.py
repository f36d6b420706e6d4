"""A configuration with every released key is still accepted, and still gives the same
subscriptions.
"""

from pathlib import Path

from rig.home import Home

# What the builtins have come to observe by default since a release, as (plugin, hook,
# role). Only a hook that the release did not have belongs here.
ADDED = {"fa422c1": {("traces", "on_score", "observe")}}


def rows(output: str) -> list[list[str]]:
    """The words in each row of the table that `hookwire check` prints first, without
    the heading.
    """
    table = output.partition("\n\n")[0]
    return [line.split() for line in table.splitlines()[1:]]


def test_every_key_is_accepted_with_the_same_subscriptions(
    release: Path, home: Home
) -> None:
    folder = release / "configuration"
    home.install_configurations(folder)
    configurations = sorted(folder.glob("*.yaml"))
    assert configurations
    added = ADDED.get(release.name, set())
    for configuration in configurations:
        released = configuration.with_suffix(".checked.txt").read_text()
        current = home.run("check", configuration.name)
        kept = [row for row in rows(current) if tuple(row[1:4]) not in added]
        assert kept == rows(released), configuration.name
