"""A real broker in a temporary home, and definitions of plugins to give it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from rig import HOOKWIRE, PATIENCE, until
from rig.home import TemporaryHome

SIDECAR = [sys.executable, str(Path(__file__).with_name("sidecar.py"))]
# A deadline that a busy machine can keep.
LONG_DEADLINE = "20s"


def scripted(hooks, **config):
    """Defines a plugin that runs sidecar.py, which explains `config`.

    `hooks` gives each hook's role, or its whole subscription.
    """
    subscriptions = {}
    for hook, subscription in hooks.items():
        if isinstance(subscription, str | list):
            subscription = {"role": subscription}
        subscriptions[hook] = {"deadline": LONG_DEADLINE, **subscription}
    return {"command": SIDECAR, "hooks": subscriptions, "config": config}


def redactor():
    """Defines the builtin `redact`, with a long deadline."""
    masks = {"role": "transform", "on_failure": "block", "deadline": LONG_DEADLINE}
    hooks = dict.fromkeys(["transform_terminal_output", "transform_tool_result"], masks)
    return {"builtin": "redact", "hooks": hooks}


def hosted(target, role, decided=(), **keys):
    """Defines a Hermes plugin. The hooks in `decided` get a long deadline."""
    plugin = {"hermes_plugin": str(target), "python": sys.executable, "role": role}
    if decided:
        plugin["hooks"] = {hook: {"deadline": LONG_DEADLINE} for hook in decided}
    return {**plugin, **keys}


class Broker:
    """A broker that runs for the length of a `with` block.

    `profiles` gives each profile's list of plugins. Besides `plugins`, a profile may
    list `audit`, which writes the file that `lines` and `events` read. With
    `all_start`, starting waits until every plugin is ready. Other keyword arguments
    are top-level keys of hookwire.yaml.
    """

    def __init__(self, plugins, profiles, budget="30s", all_start=True, **config):
        self._folder = TemporaryHome()
        self._all_start = all_start
        self.home = Path(self._folder.name)
        self.env = {
            **os.environ,
            "HOOKWIRE_HOME": str(self.home),
            "HERMES_HOME": str(self.home / "hermes"),
            # No command may find the coding agents of whoever runs the tests.
            "CLAUDE_CONFIG_DIR": str(self.home / ".claude"),
            "CODEX_HOME": str(self.home / ".codex"),
            "GEMINI_CLI_HOME": str(self.home),
        }
        self.process = None

        budgets = {}
        for plugin in plugins.values():
            for hook in plugin.get("hooks", ()):
                if hook != "*":
                    budgets[hook] = budget
        config = {
            "version": 1,
            "plugins": {"audit": {"builtin": "jsonl"}, **plugins},
            "profiles": {name: {"plugins": names} for name, names in profiles.items()},
            "budgets": budgets,
            **config,
        }
        (self.home / "hookwire.yaml").write_text(json.dumps(config))

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            # A broker that a test has frozen would not act on SIGTERM.
            self.process.send_signal(signal.SIGCONT)
            self.end(signal.SIGTERM)
        # pytest shows this output if the test fails.
        for log in [self.home / "broker.log", *self.home.glob("hermes/logs/*.log")]:
            print(log.name, log.read_text()[-3000:])
        self.remove_home()

    def remove_home(self):
        self._folder.cleanup()

    def start(self):
        """Starts the broker, or starts it again after `end`."""
        with open(self.home / "broker.log", "a") as log:
            earlier_starts = self.log().count("serving")
            self.process = subprocess.Popen(
                [HOOKWIRE, "serve"], env=self.env, stderr=log
            )

        def has_started_or_exited():
            has_exited = self.process.poll() is not None
            return has_exited or self.log().count("serving") > earlier_starts

        until(has_started_or_exited)
        assert self.process.poll() is None, self.log()
        if self._all_start:
            self.run("status", "--wait", "60s")

    def end(self, signal_number):
        """Sends the broker a signal, and waits for it to exit."""
        self.process.send_signal(signal_number)
        self.process.wait(PATIENCE)
        self.process = None

    def freeze(self):
        """Stops the broker's process, and returns once it has stopped."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def log(self):
        return (self.home / "broker.log").read_text()

    def run(self, *args):
        """Runs a `hookwire` command, which must succeed, and returns its output."""
        ran = subprocess.run(
            [HOOKWIRE, *args],
            env=self.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def emit(self, hook, profile, **payload):
        """Sends one event with `hookwire emit`, and returns the decision."""
        options = ["--profile", profile, "--json", "--payload", json.dumps(payload)]
        return json.loads(self.run("emit", hook, *options))

    def replay(self, profile, *events):
        """Sends events with `hookwire replay`. Each is a hook and its payload."""
        lines = [
            json.dumps({"hook": hook, "profile": profile, "payload": payload})
            for hook, payload in events
        ]
        file = self.home / "replayed.jsonl"
        file.write_text("\n".join(lines) + "\n")
        self.run("replay", str(file))

    def status(self):
        return json.loads(self.run("status", "--json"))

    def plugin(self, profile, name):
        """Returns the status of one plugin in one profile."""
        profile_status = _named(profile, self.status()["profiles"])
        return _named(name, profile_status["plugins"])

    def lines(self, profile, plugin="audit"):
        """Returns what a plugin has written to its events.jsonl so far."""
        path = self.home / "data" / plugin / profile / "events.jsonl"
        if not path.exists():
            return []
        # Whatever follows the last line break is still being written.
        *whole_lines, _ = path.read_text().split("\n")
        return [json.loads(line) for line in whole_lines]

    def events(self, profile, hook=None, *, count=1, plugin="audit", **envelope):
        """Returns the audited events that match `hook` and the `envelope` fields.

        Waits until there are at least `count` of them, and no more are queued.
        """
        wanted = dict(envelope)
        if hook:
            wanted["hook"] = hook

        def matching():
            # A line without a hook is a gap.
            return [
                line
                for line in self.lines(profile, plugin)
                if "hook" in line and wanted.items() <= line.items()
            ]

        def have_all_arrived():
            if len(matching()) < count:
                return False
            return self.plugin(profile, plugin)["queued"] == 0

        until(have_all_arrived, f"{hook} is observed")
        return matching()


def _named(name, entries):
    return next(entry for entry in entries if entry["name"] == name)
