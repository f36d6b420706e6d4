"""`hookwire setup`, from a Hermes that has never heard of hookwire."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig import HOOKWIRE, ROOT, until
from rig.backends import Langfuse
from rig.hermes import Hermes
from rig.model import terminal

# The first configuration's rule matches this, and it is harmless if it runs.
FORCED_PUSH = terminal("touch pushed; echo git push --force")

# No service manager runs here. This one notes its arguments, and starts and stops what the unit names.
SYSTEMCTL = """#!/bin/sh
echo "$*" >> "$HOME/systemctl.log"
unit=$HOME/.config/systemd/user/hookwire.service
case "$*" in
  *disable*) kill "$(cat "$HOME/service.pid")" ;;
  *--now*)
    eval "env -i $(sed -n 's/^Environment=//p; s/^ExecStart=//p' "$unit" | tac | tr '\\n' ' ') >/dev/null 2>&1 &"
    echo $! > "$HOME/service.pid" ;;
esac
"""


@pytest.fixture
def new_hermes(model):
    """Makes a Hermes whose user has no hookwire home, and afterwards stops any broker that `setup` started."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        user = SimpleNamespace(home=Path(folder))

        def make(version="0.19.0-alone", profiles=(), **config):
            hermes = Hermes(user, model, profiles, version=version, enable=False, **config)
            del hermes.env["HOOKWIRE_HOME"]
            return hermes

        yield make
        if pid := broker_pid(user.home):
            os.kill(pid, signal.SIGTERM)
            until(lambda: not (user.home / ".hookwire/run/admin.sock").exists(), "the broker stops")


def broker_pid(user_home):
    status = subprocess.run([HOOKWIRE, "status", "--json"], env={"HOME": str(user_home)}, capture_output=True)
    with contextlib.suppress(ValueError):
        return json.loads(status.stdout)["pid"]
    return None


def settings(hermes):
    """What decides which plugins and hooks Hermes runs. Hermes writes other files whenever it starts."""
    names = ("config.yaml", ".env", "shell-hooks-allowlist.json", ".hookwire-changes.json", "plugins/**/*")
    paths = [path for name in names for path in hermes.root.rglob(name) if "__pycache__" not in path.parts]
    return {path: path.is_file() and path.read_text() for path in paths}


def test_one_command_leads_to_a_blocked_and_traced_call_and_undo_takes_it_back(new_hermes, model, version):
    with Langfuse() as langfuse:
        hook = {"command": """sh -c 'grep -q mine && echo "$0"; true' '{"action": "block", "message": "My hook."}'"""}
        hermes = new_hermes(version, ["work"], hooks={"pre_tool_call": [hook]}, hooks_auto_accept=True)
        keys = {"PUBLIC_KEY": "pk-lf-mine", "SECRET_KEY": "sk-lf-mine", "BASE_URL": langfuse.url}
        (hermes.root / ".env").write_text("".join(f"HERMES_LANGFUSE_{key}={it}\n" for key, it in keys.items()))
        before = settings(hermes)

        printed = hermes.hookwire("setup", "--yes", "--no-service")
        assert "Proved: Hermes" in printed and f"kill {broker_pid(hermes.root.parent)}" in printed
        secret = "ghp_" + "Marker01" * 4 + "abcd"
        script = model.script(FORCED_PUSH, terminal("touch mine"), terminal(f"touch harmless # {secret}"))
        hermes.run("chat", "-q", script)
        results = model.results(script)
        assert hermes.wrote() == ["harmless"] and "No forced pushes." in results[0] and "My hook." in results[1]
        (root,) = langfuse.roots(1)
        assert "Tool: terminal!" in str(langfuse.tree(root)) and "No forced pushes." in str(langfuse.spans)
        audit = hermes.root.parent / ".hookwire/data/audit/default/events.jsonl"
        until(lambda: "on_session_end" in audit.read_text())
        assert "touch harmless" in audit.read_text() and secret not in audit.read_text()
        langfuse.shutdown()

    report = hermes.doctor()
    assert [it["proved"] for it in report["profiles"]] == [True, True] and report["warnings"] == ""
    after, config = settings(hermes), (hermes.root.parent / ".hookwire/hookwire.yaml").read_text()
    assert "Use the broker that is running" in hermes.hookwire("setup", "--yes", "--no-service")
    assert settings(hermes) == after and (hermes.root.parent / ".hookwire/hookwire.yaml").read_text() == config

    hermes.hookwire("setup", "--undo", "--yes")
    assert settings(hermes) == before


def test_the_manuals_examples_work(new_hermes):
    """The rules are those of `broker/tests/e2e/manual.rs`, which runs the examples that need no Hermes."""
    hermes = new_hermes(profiles=["work"])
    blocks = re.findall(r"```console hermes(\n.*?)\n```", (ROOT / "docs/hermes.md").read_text(), re.DOTALL)
    steps = [step.splitlines() for block in blocks for step in block.split("\n$ hookwire ")[1:]]
    assert len(steps) >= 5
    for command, *wanted in steps:
        printed = re.sub(" +", " ", hermes.hookwire(*command.split()))
        for line in wanted:
            assert re.search(".*".join(map(re.escape, re.sub(" +", " ", line).split("…"))), printed), printed


@pytest.mark.parametrize(
    ("flags", "answer", "code", "words"),
    [
        (["--dry-run"], "", 0, "Install the user service"),
        (["--no-service"], "n\n", 1, "nothing was changed"),
        (["--no-service"], "", 1, "pass --yes"),
        (["--yes", "--hermes", "/no/such"], "", 1, "there is no command at /no/such"),
    ],
)
def test_nothing_changes_without_consent(new_hermes, flags, answer, code, words):
    hermes = new_hermes()
    before = set(hermes.root.parent.rglob("*")), settings(hermes)
    assert words in hermes.hookwire("setup", *flags, code=code, stdin=answer)
    assert (set(hermes.root.parent.rglob("*")), settings(hermes)) == before


def test_it_fails_in_safe_mode_and_leaves_hermess_own_hooks_in_place(new_hermes, version):
    hermes = new_hermes(version, hooks={"pre_tool_call": [{"command": "true"}]}, hooks_auto_accept=True)
    printed = hermes.hookwire("setup", "--no-service", code=1, stdin="y\ny\n", HERMES_SAFE_MODE="1")
    assert "unset HERMES_SAFE_MODE" in printed and "Proved" not in printed
    assert '"command": "true"' in (hermes.root / "config.yaml").read_text()


def test_it_installs_a_service_that_systemd_accepts_and_undo_removes_it(new_hermes):
    hermes = new_hermes()
    user_home = hermes.root.parent
    (programs := user_home / "my programs").mkdir()
    (programs / "systemctl").write_text(SYSTEMCTL)
    (programs / "systemctl").chmod(0o755)
    hermes.env["PATH"] = f"{programs}:{hermes.env['PATH']}"

    assert "Proved" in hermes.hookwire("setup", "--yes")
    assert broker_pid(user_home) == int((user_home / "service.pid").read_text())
    unit = user_home / ".config/systemd/user/hookwire.service"
    verify = ["systemd-analyze", "--user", "verify", unit]
    verified = subprocess.run(verify, env={**hermes.env, "XDG_RUNTIME_DIR": str(user_home)}, capture_output=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, b"")

    hermes.hookwire("setup", "--undo", "--yes")
    until(lambda: not broker_pid(user_home), "the broker stops")
    assert not unit.exists() and "--user disable --now hookwire.service" in (user_home / "systemctl.log").read_text()
