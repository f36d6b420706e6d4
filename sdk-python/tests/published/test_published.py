"""Each plugin is played in Hermes's process, and again after `import --apply`."""

import difflib
import re
import signal

import pytest
import yaml

from published.comparison import Side, as_lines, fresh_home
from rig import TOOLS
from rig.broker import Broker

# This marker keeps a test inside the network namespace.
pytestmark = pytest.mark.repackaged


def test_plugin(case, model, pytestconfig, tmp_path, monkeypatch):
    # The broker and `import` must not start in the project that the plugin works on.
    monkeypatch.chdir(tmp_path)
    suffix = "-published" if pytestconfig.getoption("all_published", False) else ""
    environment = TOOLS / f"hermes-{case.hermes}{suffix}"

    before = play_in_hermes(case, model, environment)
    for part, texts in case.expected.items():
        seen = "\n".join(as_lines(before[part]))
        for text in texts:
            assert text in seen, f"in Hermes itself, `{part}` lacks {text!r}"
    assert before["files"] == case.leaves

    if pytestconfig.getoption("without_import", False):
        after = play_in_hermes(case, model, environment)
    else:
        after = play_after_import(case, model, environment)
    sides = [list(as_lines(record)) for record in (before, after)]
    differences = list(difflib.unified_diff(*sides, "before", "after", lineterm=""))
    if differences:
        pytest.fail("\n".join(differences[:80]), pytrace=False)


def play_in_hermes(case, model, environment):
    with fresh_home() as home, Side(case, model, home, environment) as side:
        side.play()
        return side.record()


def play_after_import(case, model, environment):
    broker = Broker({}, {})
    (broker.home / "hookwire.yaml").write_text("version: 1\n")
    with Side(case, model, broker.home, environment) as side:
        # The broker gets the throwaway HOME, but none of the case's variables.
        broker.env = side.hermes.env
        with broker:
            printed = side.hermes.hookwire("hermes", "import", "--apply")
            print(printed)
            broker.run("status", "--wait", "60s")
            check_where_it_runs(case, side, broker, printed)
            if case.remedy:
                assert case.remedy in printed
                add_to_sidecar(broker, case.remedy)
            # `import` has loaded the plugin, and its proof has made a test call.
            side.backend.requests.clear()
            side.play()
            broker.end(signal.SIGTERM)  # It drains the observers.
            return side.record()


def add_to_sidecar(broker, line):
    file = broker.home / "hookwire.yaml"
    file.write_text(file.read_text().replace("    cwd:", f"    {line}\n    cwd:"))
    broker.run("reload")


def check_where_it_runs(case, side, broker, printed):
    hermes_config = yaml.safe_load((side.hermes.root / "config.yaml").read_text())
    enabled = hermes_config["plugins"].get("enabled") or []
    broker_config = yaml.safe_load((broker.home / "hookwire.yaml").read_text())
    # The case's plugin is the only one that could have been imported.
    sidecars = [
        name
        for name, plugin in (broker_config.get("plugins") or {}).items()
        if "hermes_plugin" in plugin
    ]
    if case.stays:
        assert case.name in enabled
        assert not sidecars
        assert case.name in printed
        assert re.search(case.stays, printed), "import did not say why it stays"
    else:
        assert case.name not in enabled
        assert len(sidecars) == 1
        assert broker.plugin("default", sidecars[0])
