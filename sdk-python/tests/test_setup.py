"""`hookwire setup`, from a Hermes that has never heard of hookwire."""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig import HOOKWIRE, ROOT, until
from rig.backends import Langfuse
from rig.hermes import Hermes
from rig.home import TemporaryHome
from rig.model import terminal

# The first configuration's rule matches this, and it is harmless if it runs.
# The push could never run, even if the guard let the command through.
FORCED_PUSH = terminal("touch pushed; false && git push --force")

# No service manager runs here. This stand-in notes its arguments, and starts and stops
# what the unit names.
SYSTEMCTL = """#!/bin/sh
echo "$*" >> "$HOME/systemctl.log"
unit=$HOME/.config/systemd/user/hookwire.service
case "$*" in
  *disable*) kill "$(cat "$HOME/service.pid")" ;;
  *--now*)
    lines=$(sed -n 's/^Environment=//p; s/^ExecStart=//p' "$unit" | tac | tr '\\n' ' ')
    eval "env -i $lines >/dev/null 2>&1 &"
    echo $! > "$HOME/service.pid" ;;
esac
"""

MY_HOOK = {
    "command": (
        """sh -c 'grep -q mine && echo "$0"; true' """
        """'{"action": "block", "message": "My hook."}'"""
    )
}
MY_PLUGIN = """
def register(ctx):
    block = {"action": "block", "message": "My plugin."}

    def guard(args, **_):
        return block if "ours" in str(args) else None

    ctx.register_hook("pre_tool_call", guard)
"""


@pytest.fixture
def new_hermes(model):
    """Makes a Hermes whose user has no hookwire home.

    Afterwards the fixture stops any broker that `setup` started.
    """
    with TemporaryHome() as folder:
        user = SimpleNamespace(home=Path(folder))

        def make(version="0.19.0-alone", profiles=(), **config):
            hermes = Hermes(
                user, model, profiles, version=version, enable=False, **config
            )
            del hermes.env["HOOKWIRE_HOME"]
            return hermes

        yield make
        if pid := broker_pid(user.home):
            os.kill(pid, signal.SIGTERM)
            until(
                lambda: not (user.home / ".hookwire/run/admin.sock").exists(),
                "the broker stops",
            )


def broker_pid(user_home):
    status = subprocess.run(
        [HOOKWIRE, "status", "--json"],
        env={"HOME": str(user_home)},
        capture_output=True,
    )
    with contextlib.suppress(ValueError):
        return json.loads(status.stdout)["pid"]
    return None


def settings(hermes):
    """Returns the files that decide which plugins and hooks Hermes runs.

    Hermes writes other files whenever it starts, so those are left out.
    """
    names = (
        "config.yaml",
        ".env",
        "shell-hooks-allowlist.json",
        ".hookwire-changes.json",
        "plugins/**/*",
    )
    paths = [
        path
        for name in names
        for path in hermes.root.rglob(name)
        if "__pycache__" not in path.parts
    ]
    return {path: path.is_file() and path.read_text() for path in paths}


def test_one_command_leads_to_a_blocked_and_traced_call_and_undo_takes_it_back(
    new_hermes, model, version
):
    with Langfuse() as langfuse:
        hermes = new_hermes(
            version,
            ["work"],
            hooks={"pre_tool_call": [MY_HOOK]},
            hooks_auto_accept=True,
        )
        keys = {
            "PUBLIC_KEY": "pk-lf-mine",
            "SECRET_KEY": "sk-lf-mine",
            "BASE_URL": langfuse.url,
        }
        (hermes.root / ".env").write_text(
            "".join(f"HERMES_LANGFUSE_{key}={value}\n" for key, value in keys.items())
        )
        before = settings(hermes)

        printed = hermes.hookwire("setup", "--yes", "--no-service")
        assert "Proved: Hermes" in printed
        assert f"kill {broker_pid(hermes.root.parent)}" in printed
        secret = "ghp_" + "Marker01" * 4 + "abcd"
        script = model.script(
            FORCED_PUSH, terminal("touch mine"), terminal(f"touch harmless # {secret}")
        )
        hermes.run("chat", "-q", script)
        results = model.results(script)
        assert hermes.wrote() == ["harmless"]
        assert "No forced pushes." in results[0]
        assert "My hook." in results[1]
        (root,) = langfuse.roots(1)
        assert "Tool: terminal!" in str(langfuse.tree(root))
        assert "No forced pushes." in str(langfuse.spans)
        audit = hermes.root.parent / ".hookwire/data/audit/default/events.jsonl"
        until(lambda: "on_session_end" in audit.read_text())
        assert "touch harmless" in audit.read_text()
        assert secret not in audit.read_text()
        report = hermes.doctor()
        langfuse.shutdown()

    assert [profile["proved"] for profile in report["profiles"]] == [True, True]
    assert [backend["ok"] for backend in report["backends"]] == [True]
    (warning,) = report["warnings"].splitlines()
    assert "no price, so no cost is sent: mock" in warning
    after = settings(hermes)
    config = (hermes.root.parent / ".hookwire/hookwire.yaml").read_text()
    assert "Use the broker that is running" in hermes.hookwire(
        "setup", "--yes", "--no-service"
    )
    assert settings(hermes) == after
    assert (hermes.root.parent / ".hookwire/hookwire.yaml").read_text() == config

    hermes.hookwire("setup", "--undo", "--yes")
    assert settings(hermes) == before


def test_the_manuals_examples_work(new_hermes):
    """Follows the same rules as `broker/tests/e2e/manual.rs`.

    That test runs the examples that need no Hermes.
    """
    hermes = new_hermes(profiles=["work"])
    blocks = re.findall(
        r"```console hermes(\n.*?)\n```",
        (ROOT / "docs/hermes.md").read_text(),
        re.DOTALL,
    )
    steps = [
        step.splitlines()
        for block in blocks
        for step in block.split("\n$ hookwire ")[1:]
    ]
    assert len(steps) >= 5
    for command, *wanted in steps:
        printed = re.sub(" +", " ", hermes.hookwire(*command.split()))
        for line in wanted:
            assert re.search(
                ".*".join(map(re.escape, re.sub(" +", " ", line).split("…"))), printed
            ), printed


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


def test_it_fails_in_safe_mode_and_leaves_hermess_own_hooks_in_place(
    new_hermes, version
):
    hermes = new_hermes(
        version, hooks={"pre_tool_call": [{"command": "true"}]}, hooks_auto_accept=True
    )
    printed = hermes.hookwire(
        "setup", "--no-service", code=1, stdin="y\ny\n", HERMES_SAFE_MODE="1"
    )
    assert "unset HERMES_SAFE_MODE" in printed
    assert "Proved" not in printed
    assert '"command": "true"' in (hermes.root / "config.yaml").read_text()


def test_what_is_moved_runs_once_in_hermess_folder_also_after_an_undo(
    new_hermes, model, version
):
    hooks = {"pre_tool_call": [{"command": "~/count.sh", "matcher": "term.nal"}]}
    plugins = {"enabled": ["gate", "observability/langfuse"]}
    hermes = new_hermes(version, hooks=hooks, hooks_auto_accept=True, plugins=plugins)
    hermes.add_plugin("gate", MY_PLUGIN)
    script = hermes.root.parent / "count.sh"
    script.write_text(f"#!/bin/sh\npwd >> {hermes.root}/calls\n")
    script.chmod(0o755)
    with Langfuse() as langfuse:
        keys = {
            "PUBLIC_KEY": "pk-lf-mine",
            "SECRET_KEY": "sk-lf-mine",
            "BASE_URL": langfuse.url,
        }
        (hermes.root / ".env").write_text(
            "".join(f"LANGFUSE_{key}={value}\n" for key, value in keys.items())
        )
        for _ in range(2):
            hermes.hookwire("setup", "--undo", "--yes")
            printed = hermes.hookwire("setup", "--yes", "--no-service")
            assert printed.count("Moved behind the broker") == 3
        hermes.run("-z", model.script(terminal("touch harmless")))
        assert (hermes.root / "calls").read_text() == f"{hermes.work}\n"
        hermes.run("-z", model.script(terminal("touch ours")))
        assert hermes.wrote() == ["harmless"]
        langfuse.shutdown()


# What `setup` writes for `MY_PLUGIN`.
PLUGINS_POWERS = """role: decide
    hooks:
      pre_tool_call: {deadline: 600s, after_block: true}"""


def test_a_guard_stays_in_hermes_if_its_sidecar_does_less(new_hermes, model):
    hermes = new_hermes(
        plugins={"enabled": ["gate"]},
        hooks={"pre_tool_call": [MY_HOOK]},
        hooks_auto_accept=True,
    )
    hermes.add_plugin("gate", MY_PLUGIN)
    hermes.hookwire("setup", "--yes", "--no-service")
    hermes.hookwire("setup", "--undo", "--yes")
    config = hermes.root.parent / ".hookwire/hookwire.yaml"
    weaker = config.read_text().replace(PLUGINS_POWERS, "role: observe")
    config.write_text(weaker.replace("deadline:", "tools: [write_file], deadline:"))
    hermes.hookwire("reload")

    printed = hermes.hookwire("setup", "--yes", "--no-service")
    assert printed.count("has other powers, tools or settings") == 2
    hermes.run(
        "-z",
        model.script(
            *[terminal(f"touch {name}") for name in ("mine", "ours", "harmless")]
        ),
    )
    assert hermes.wrote() == ["harmless"]


def test_a_relative_program_is_found_in_the_folder_of_each_hermes(new_hermes, model):
    hermes = new_hermes(
        hooks={"pre_tool_call": [{"command": "./guard.sh"}]}, hooks_auto_accept=True
    )
    printed = hermes.hookwire("setup", "--yes", "--no-service")
    assert "Moved behind the broker" in printed
    guard = hermes.work / "guard.sh"
    guard.write_text("""#!/bin/sh\necho '{"action": "block", "message": "Here."}'""")
    guard.chmod(0o755)
    script = model.script(terminal("touch blocked"))
    hermes.run("-z", script)
    assert "Here." in model.heard(script)


def test_a_clone_is_not_proved_until_it_has_the_guards_that_were_moved(
    new_hermes, model, version
):
    hermes = new_hermes(
        version, hooks={"pre_tool_call": [MY_HOOK]}, hooks_auto_accept=True
    )
    hermes.hookwire("setup", "--yes", "--no-service")
    hermes.run("profile", "create", "copy", "--clone", "--no-alias")
    assert "fix: list its sidecar under `profiles.copy`" in hermes.hookwire(
        "setup", "--yes", "--no-service", code=1
    )

    config = hermes.root.parent / ".hookwire/hookwire.yaml"
    config.write_text(
        config.read_text().replace(
            "\nprofiles:\n", "\nprofiles:\n  copy: {plugins: [hook]}\n"
        )
    )
    hermes.hookwire("reload")
    assert [profile["proved"] for profile in hermes.doctor()["profiles"]] == [
        True,
        True,
    ]

    hermes.hookwire("setup", "--undo", "--yes")
    assert "hookwire" not in (hermes.root / "profiles/copy/config.yaml").read_text()
    hermes.run(
        "-p",
        "copy",
        "-z",
        model.script(terminal("touch mine"), terminal("touch harmless")),
    )
    assert hermes.wrote() == ["harmless"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text + "no_such_key: 1\n", "hookwire.yaml has mistakes"),
        (None, "there is no /"),
        (
            lambda text: text.replace(
                "\nprofiles:\n", "\nprofiles:\n  copy: {plugins: [hook]}\n"
            ),
            "hookwire.yaml has changed since the broker read it",
        ),
    ],
    ids=["mistaken", "missing", "not reloaded"],
)
def test_a_moved_guard_is_not_proved_from_a_file_that_is_not_in_force(
    new_hermes, edit, cause
):
    hermes = new_hermes(
        profiles=["work"], hooks={"pre_tool_call": [MY_HOOK]}, hooks_auto_accept=True
    )
    hermes.hookwire("setup", "--yes", "--no-service")
    hermes.run("profile", "create", "copy", "--clone", "--no-alias")
    config = hermes.root.parent / ".hookwire/hookwire.yaml"
    if edit:
        config.write_text(edit(config.read_text()))
    else:
        config.unlink()

    printed = hermes.hookwire("hermes", "enable", "--profile", "copy", code=1)
    problem = f"copy: cannot tell whether the broker runs its moved hooks: {cause}"
    assert problem in printed
    assert "Proved" not in printed
    # Nothing was moved out of this profile, so its probe is the whole proof.
    assert "Proved" in hermes.hookwire("hermes", "enable", "--profile", "work")


def test_a_moved_guard_that_is_weakened_gets_a_warning_and_one_that_is_tuned_does_not(
    new_hermes,
):
    hook = {**MY_HOOK, "matcher": "terminal|write_file"}
    hermes = new_hermes(
        plugins={"enabled": ["gate"]},
        hooks={"pre_tool_call": [hook]},
        hooks_auto_accept=True,
    )
    hermes.add_plugin("gate", MY_PLUGIN)
    hermes.hookwire("setup", "--yes", "--no-service")
    config = hermes.root.parent / ".hookwire/hookwire.yaml"
    written = config.read_text()
    tools = '["terminal", "write_file"]'

    def warnings_after(*edits):
        assert all(old in written for old, _ in edits), written
        config.write_text(
            functools.reduce(lambda text, edit: text.replace(*edit), edits, written)
        )
        hermes.hookwire("reload")
        return re.findall(
            r"warning: default: .* the sidecar (.*)",
            hermes.hookwire("hermes", "enable"),
        )

    tuned = [
        ("deadline: 60s", "deadline: 5s"),
        ('keys: "*"', "keys: [MINE]"),
        (tools, "[patch, write_file, terminal]"),
    ]
    warnings = warnings_after(
        *tuned, (PLUGINS_POWERS, "hooks: {pre_tool_call: [transform, veto]}")
    )
    assert warnings == []
    for old, new, warning in [
        (PLUGINS_POWERS, "role: observe", "`gate` lacks the role `veto`"),
        (PLUGINS_POWERS, "hooks: {on_session_end: observe}", "`gate` is not asked"),
        ("[transform, veto]", "veto", "`hook` lacks the role `transform`"),
        (tools, "[write_file]", "`hook` leaves out some `tools`"),
        ("tools: [", "mode: shadow, tools: [", "`hook` has `mode: shadow`"),
        ("tools: [", "fields: [args], tools: [", "`hook` sees only some `fields`"),
        ("tools: [", "on_failure: skip, tools: [", "`hook` has `on_failure: skip`"),
        (
            "[transform, veto]",
            "[transform, veto], capture: metadata",
            "`hook` has a `capture` that hides text",
        ),
    ]:
        assert warnings_after((old, new)) == [f"{warning} on pre_tool_call"]
    assert warnings_after(("    cwd: event\n", "")) == [
        "`hook` has another `config.in_gateway_cwd`"
    ]
    assert warnings_after(("    exec:", "    config: {matcher: patch}\n    exec:")) == [
        "`hook` has another `config.matcher`"
    ]
    assert "may guard less" in hermes.doctor()["warnings"]


def test_the_proof_loads_a_moved_plugin_only_within_its_sidecars_limits(new_hermes):
    hermes = new_hermes(plugins={"enabled": ["gate"]})
    loads = hermes.root / "loads"
    note = (
        "print(os.environ.get('WRAPPED'), os.environ.get('SECRET'), "
        f"file=open({str(loads)!r}, 'a'), flush=True)"
    )
    hermes.add_plugin("gate", f"import os\n{note}\n{MY_PLUGIN}")
    (hermes.root / ".env").write_text("SECRET=1\n")
    hermes.hookwire("setup", "--yes", "--no-service")
    config = hermes.root.parent / ".hookwire/hookwire.yaml"
    config.write_text(
        config.read_text().replace(
            'keys: "*", format: dotenv}',
            "keys: [MINE]}\n    wrapper: [env, WRAPPED=yes]",
        )
    )
    hermes.hookwire("reload")

    loads.unlink()
    assert hermes.doctor()["warnings"] == ""
    assert set(loads.read_text().splitlines()) == {"yes None"}


def test_a_lost_configuration_is_not_replaced_by_one_without_the_moved_guards(
    new_hermes, model
):
    hermes = new_hermes(hooks={"pre_tool_call": [MY_HOOK]}, hooks_auto_accept=True)
    hermes.hookwire("setup", "--yes", "--no-service")
    config = hermes.root.parent / ".hookwire/hookwire.yaml"
    config.unlink()
    assert "setup --undo" in hermes.hookwire("setup", "--yes", "--no-service", code=1)
    assert not config.exists()

    hermes.hookwire("setup", "--undo", "--yes")
    assert "Moved behind the broker" in hermes.hookwire(
        "setup", "--yes", "--no-service"
    )
    hermes.run("-z", model.script(terminal("touch mine"), terminal("touch harmless")))
    assert hermes.wrote() == ["harmless"]


def test_undo_restores_a_moved_guard_after_hermes_has_rewritten_its_settings(
    new_hermes, model, version
):
    hermes = new_hermes(
        version, hooks={"pre_tool_call": [MY_HOOK]}, hooks_auto_accept=True
    )
    config = hermes.root / "config.yaml"
    hermes.run("config", "set", "agent.max_turns", "77")
    hermes.hookwire("setup", "--yes", "--no-service")
    hermes.run("config", "set", "agent.max_turns", "88")
    assert "moved_to_hookwire" in config.read_text()
    assert hermes.doctor()["profiles"][0]["proved"]

    hermes.hookwire("setup", "--undo", "--yes")
    assert "hookwire" not in config.read_text()
    assert "max_turns: 88" in config.read_text()
    hermes.run("-z", model.script(terminal("touch mine"), terminal("touch harmless")))
    assert hermes.wrote() == ["harmless"]


def test_the_first_rule_blocks_common_ways_to_force_a_push(new_hermes):
    hermes = new_hermes()
    hermes.hookwire("setup", "--yes", "--no-service")
    forced = [
        "git push --force",
        "git push -f",
        "git push -uf origin",
        "git push origin +main",
        "git -C r push --force",
    ]
    for command in [
        *forced,
        "git push --follow-tags origin my-fix",
        "git push && rm -f log",
    ]:
        payload = json.dumps({"tool_name": "terminal", "args": {"command": command}})
        printed = hermes.hookwire(
            "emit", "pre_tool_call", "--profile", "default", "--payload", payload
        )
        assert ("No forced pushes." in printed) == (command in forced), command


def test_the_roots_hooks_stay_where_they_guard_every_profile(new_hermes, model):
    hooks = {"pre_tool_call": [MY_HOOK]}
    hermes = new_hermes(
        profiles=["work"],
        hooks=hooks,
        hooks_auto_accept=True,
        gateway={"multiplex_profiles": True},
    )
    assert "runs it for the other profiles too" in hermes.hookwire(
        "setup", "--yes", "--no-service"
    )
    with hermes.gateway() as chat:
        chat(
            "work",
            model.script(
                terminal("touch mine"), FORCED_PUSH, terminal("touch harmless")
            ),
        )
    assert hermes.wrote() == ["harmless"]


def test_it_follows_hermes_home_to_a_profile_and_refuses_another_hermes(new_hermes):
    hermes = new_hermes(profiles=["work"])
    hermes.hookwire("setup", "--yes", "--no-service")
    printed = hermes.hookwire(
        "hermes", "disable", HERMES_HOME=str(hermes.root / "profiles/work")
    )
    assert re.search("work +disabled", printed)
    (hermes.root / "active_profile").write_text("work\n")
    assert "warning: work: `hermes` starts this profile by default" in hermes.hookwire(
        "hermes", "enable"
    )

    other = hermes.root.with_name("other")
    other.mkdir()
    for command in ("setup --yes --no-service", "hermes enable --all", "doctor"):
        printed = hermes.hookwire(*command.split(), code=1, HERMES_HOME=str(other))
        problem = f"HERMES_HOME is in {other}, and hookwire.yaml is for {hermes.root}"
        assert problem in printed


def test_it_installs_a_service_that_systemd_accepts_and_undo_removes_it(new_hermes):
    hermes = new_hermes()
    user_home = hermes.root.parent
    programs = user_home / "my programs"
    programs.mkdir()
    (programs / "systemctl").write_text(SYSTEMCTL)
    (programs / "systemctl").chmod(0o755)
    hermes.env["PATH"] = f"{programs}:{hermes.env['PATH']}"

    assert "Proved" in hermes.hookwire("setup", "--yes")
    assert broker_pid(user_home) == int((user_home / "service.pid").read_text())
    unit = user_home / ".config/systemd/user/hookwire.service"
    verify = ["systemd-analyze", "--user", "verify", unit]
    verified = subprocess.run(
        verify,
        env={**hermes.env, "XDG_RUNTIME_DIR": str(user_home)},
        capture_output=True,
    )
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, b"")

    hermes.hookwire("setup", "--undo", "--yes")
    until(lambda: not broker_pid(user_home), "the broker stops")
    assert not unit.exists()
    systemctl_log = (user_home / "systemctl.log").read_text()
    assert "--user disable --now hookwire.service" in systemctl_log
