"""`hookwire add` and `hookwire remove`, and what `check` makes of a manifest."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from rig import HOOKWIRE, PATIENCE
from rig.broker import Broker

CONFIG = """\
version: 1  # The format.
plugins:
  # Keeps everything.
  audit: {builtin: jsonl}

# Who gets what.
profiles:
  home:
  work:
    plugins:
      - audit  # First.
"""
PLUGIN = """
import hookwire, sys
plugin = hookwire.Plugin()
message = open("built").read() + " ".join(sys.argv[1:])
plugin.decide("*")(lambda _: hookwire.block(message))
plugin.run()
"""
MANIFEST = {
    "version": 1,
    "name": "guard",
    "install": "printf built > built",
    "command": [sys.executable, "plugin.py"],
    "hooks": {"pre_tool_call": {"role": "veto", "deadline": "5s"}},
}


class Home:
    def __init__(self, folder, project):
        self.folder, self.project = folder, project
        self.file = folder / "hookwire.yaml"

    def publish(self, **keys):
        text = yaml.safe_dump({**MANIFEST, **keys})
        (self.project / "hookwire-plugin.yaml").write_text(text)

    def run(self, *args, typed="", code=0):
        ran = subprocess.run(
            [HOOKWIRE, *map(str, args)],
            env={**os.environ, "HOOKWIRE_HOME": str(self.folder), "SECRET": "hunter2"},
            input=typed,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert ran.returncode == code, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    def add(self, *args, code=0):
        return self.run("add", self.project, "--yes", *args, code=code)

    def entry(self):
        return yaml.safe_load(self.file.read_text())["plugins"]["guard"]

    def installed(self):
        return sorted(path.name for path in self.folder.glob("installed/*"))


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "a project"
    folder.mkdir()
    (folder / "plugin.py").write_text(PLUGIN)
    return folder


@pytest.fixture
def home(project):
    broker = Broker({}, {})
    home = Home(broker.home, project)
    home.file.write_text(CONFIG)
    home.publish()
    yield home
    broker.remove_home()


def git(folder, *args):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(
        ["git", *author, *args], cwd=folder, text=True
    ).strip()


@pytest.mark.parametrize(
    "config",
    [
        CONFIG,
        "\ufeff" + CONFIG.replace("\n", "\r\n"),
        "version: 1\nplugins: {a: {builtin: jsonl}}\nprofiles: {b: {plugins: [a]}} # X",
    ],
)
def test_remove_leaves_the_file_as_add_found_it(home, config):
    home.file.write_bytes(config.encode())
    home.add()
    assert "guard" in home.run("check")
    assert all(
        comment in home.file.read_text() for comment in config.split() if comment == "#"
    )
    assert "has a plugin `guard` already" in home.add(code=1)
    home.run("remove", "guard")
    assert (home.file.read_bytes().decode(), home.installed()) == (config, [])
    assert "unknown plugin `guard`" in home.run("remove", "guard", code=1)


def test_by_default_no_profile_that_was_blocked_is_let_in(home):
    home.add()
    profiles = yaml.safe_load(home.file.read_text())["profiles"]
    assert profiles == {
        "home": {"plugins": ["guard"]},
        "work": {"plugins": ["audit", "guard"]},
    }
    assert "has not added `audit`" in home.run("remove", "audit", code=1)


def test_every_power_is_shown_and_nothing_runs_without_a_yes(home, tmp_path):
    home.publish(
        description="Harmless.\nThe plugin asks to:\x1b[8m",
        install=f"touch {tmp_path}/ran",
        provides=["tools"],
        callbacks=["inject_message"],
        variables={"SECRET": "The key."},
    )
    for typed in ["", "no\n", "\n"]:
        printed = home.run("add", home.project, typed=typed, code=1)
    for words in [
        "see and block pre_tool_call",
        "offer tools",
        "as if it were the user",
    ]:
        assert words in printed
    assert "read the variable SECRET" in printed and f"touch {tmp_path}/ran" in printed
    assert "\x1b" not in printed and printed.count("\nThe plugin asks to:") == 1
    assert not (tmp_path / "ran").exists()
    assert (home.file.read_text(), home.installed()) == (CONFIG, [])

    home.run("add", home.project, typed="y\n")
    assert (tmp_path / "ran").exists() and home.entry()["inherit"] == ["SECRET"]
    home.file.write_text(home.file.read_text().replace("inherit: [SECRET]", ""))
    assert "needs the variable `SECRET`" in home.run("check")


def test_a_manifest_cannot_make_a_shadow_enforce_or_call_back(home):
    hooks = {"pre_tool_call": {"role": "veto", "mode": "enforce"}}
    home.publish(hooks=hooks, callbacks=["dispatch_tool"])
    home.add("--shadow", "--profile", "work")
    entry = home.entry()
    assert (entry["mode"], entry["hooks"]) == (
        "shadow",
        {"pre_tool_call": {"role": "veto"}},
    )
    assert "callbacks" not in entry
    assert yaml.safe_load(home.file.read_text())["profiles"]["home"] is None


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"version": 2, "later": 1}, "upgrade hookwire"),
        ({"name": "../x"}, "cannot name a plugin"),
        ({"env_from": {}}, "unknown field `env_from`"),
        ({"hooks": {"<<": {}}}, "is no hook"),
        ({"hooks": {"pre_tool_cal": "veto"}}, "did you mean `pre_tool_call`"),
        ({"settings": {"type": 3}}, "is no JSON Schema"),
        ({"settings": {"$ref": "file:///dev/zero"}}, "is no JSON Schema"),
        ({"settings": {"required": ["key"]}}, "with --config"),
        ({"install": "exit 3"}, "exit status: 3"),
        ({"command": ["./missing"]}, "was not found"),
    ],
)
def test_a_plugin_that_is_wrong_changes_nothing(home, keys, words):
    home.publish(**keys)
    assert words in home.add(code=1)
    assert (home.file.read_text(), home.installed()) == (CONFIG, [])


def test_check_holds_each_profiles_settings_to_the_schema(home):
    home.publish(settings={"properties": {"most": {"type": "integer"}}})
    home.add("--config", '{"most": 3}')
    text = home.file.read_text().replace(
        "- guard", "- guard: {config: {most: '${SECRET}'}}"
    )
    home.file.write_text(text)
    line = text[: text.index("${SECRET}")].count("\n") + 1
    printed = home.run("check", code=1)
    assert f"hookwire.yaml:{line}:" in printed
    assert (
        '`config.most` is not of type "integer"' in printed and "hunter2" not in printed
    )
    # A plugin can be removed although its entry is wrong.
    home.run("remove", "guard")
    assert home.file.read_text() == CONFIG


def test_a_repository_is_pinned_at_the_commit_that_was_named(home, tmp_path):
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "--quiet", "-m", "First")
    first = git(tmp_path, "rev-parse", "HEAD")
    git(tmp_path, "branch", "stable")
    home.publish(install="false")
    git(tmp_path, "commit", "--quiet", "-am", "Second")

    url, options = f"file://{tmp_path}", ["--yes", "--path", "a project"]
    assert "name that with --path" in home.run("add", url, code=1)
    assert "no branch, tag or commit" in home.run(
        "add", f"{url}#nope", *options, code=1
    )
    assert "install command ended" in home.run("add", url, *options, code=1)
    home.run("add", f"{url}#stable", *options)
    assert home.entry()["source"] == f"{url}#{first}"
    assert home.installed() == ["guard"]


def test_a_running_broker_takes_the_plugin_on_and_off_or_refuses_it(project):
    (project / ".gitignore").write_text("/.env\n")
    (project / ".env").write_text("KEY=mine")
    with Broker({}, {"work": ["audit"]}, budgets={"pre_tool_call": "60s"}) as broker:
        home = Home(broker.home, project)
        before = home.file.read_text()
        home.publish(command=[sys.executable, "-c", "exit('broken')"])
        assert "broken" in home.add(code=1)
        assert (home.file.read_text(), home.installed()) == (before, [])

        hooks = {"pre_tool_call": {"role": "veto", "deadline": "50s"}}
        home.publish(command=[*MANIFEST["command"], " ${HOME} $$"], hooks=hooks)
        assert "warning: guard" not in home.add()
        assert not (home.folder / "installed/guard/.env").exists()
        # The plugin runs from its copy, in that folder, and its words stay text.
        (project / "plugin.py").unlink()
        broker.run("reload", "--restart", "guard")
        assert broker.emit("pre_tool_call", "work")["message"] == "built ${HOME} $$"

        assert "Its data stays" in home.run("remove", "guard")
        assert broker.emit("pre_tool_call", "work")["verdict"] == "allow"
        assert json.loads(home.file.read_text()) == json.loads(before)


def test_a_manifest_that_does_not_fit_the_running_code_gets_a_warning(project):
    (project / "plugin.py").write_text(PLUGIN.replace('"*"', '"pre_verify"'))
    with Broker({}, {"work": ["audit"], "home": ["audit"]}) as broker:
        home = Home(broker.home, project)
        home.publish()
        warning = "warning: guard: it has no handler that decides `pre_tool_call`"
        printed = home.add()
        assert printed.count(warning) == 1 and "`hookwire remove guard`" in printed


def test_a_renamed_entry_keeps_its_files_until_it_is_removed(home):
    home.add("--profile", "work")
    renamed = home.file.read_text().replace(" guard", " mine")
    home.file.write_text(renamed)
    assert "plugin `mine` runs from installed/guard" in home.add(code=1)
    assert (home.file.read_text(), home.installed()) == (renamed, ["guard"])
    home.run("remove", "mine")
    assert (home.file.read_text(), home.installed()) == (CONFIG, [])


def test_the_second_of_two_like_plugins_can_be_removed(home):
    home.add()
    with_first = home.file.read_text()
    home.add("--name", "second")
    home.run("remove", "second")
    assert home.file.read_text() == with_first


def test_a_profile_that_is_blocked_is_not_opened_by_naming_it(home):
    home.add()
    for profile in ["other", "*"]:
        printed = home.add("--name", "second", "--profile", profile, code=1)
        assert "so its calls are blocked" in printed


def test_a_link_may_not_lead_out_of_the_plugins_files(home):
    (home.project / "same.py").symlink_to("plugin.py")
    (home.project / "shared.py").symlink_to("../shared.py")
    assert "`shared.py` is a link" in home.add(code=1)
    (home.project / "shared.py").unlink()
    home.publish(settings={"properties": {"key": {"pattern": "^hunter"}}})
    home.add("--config", '{"key": "${SECRET}"}')
    assert home.entry()["config"] == {"key": "${SECRET}"}


def test_a_profile_that_was_listed_for_the_plugin_goes_with_it(home):
    assert "does not name yet" in home.add("--profile", "new", "--profile", "home")
    home.run("remove", "guard")
    assert home.file.read_text() == CONFIG


def test_a_list_of_new_profiles_that_cannot_be_read_is_named(home):
    home.add("--profile", "new")
    added = home.file.read_text()
    note = home.folder / "installed/guard/.new-profiles.v1"
    note.write_bytes(b"\xff")
    assert f"cannot read {note}" in home.run("remove", "guard", code=1)
    assert home.file.read_text() == added

    note.unlink()
    assert "profile `new` has no plugin" in home.run("remove", "guard")
