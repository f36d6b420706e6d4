import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from rig import HOOKWIRE, PATIENCE, until

SIDECAR = [sys.executable, str(Path(__file__).with_name("sidecar.py"))]


def scripted(hooks, **config):
    """A plugin that runs sidecar.py. `hooks` gives each hook's role, or its whole subscription."""
    hooks = {
        hook: {"deadline": "20s", **({"role": it} if isinstance(it, str | list) else it)} for hook, it in hooks.items()
    }
    return {"command": SIDECAR, "hooks": hooks, "config": config}


def hosted(target, role, decided=(), **keys):
    """A Hermes plugin. The hooks in `decided` get a deadline that a busy machine can keep."""
    hooks = {"hooks": {hook: {"deadline": "20s"} for hook in decided}} if decided else {}
    return {"hermes_plugin": str(target), "python": sys.executable, "role": role, **hooks, **keys}


class Broker:
    """A broker in a temporary home. Each profile is given as its list of plugins."""

    def __init__(self, plugins, profiles, budget="30s", all_start=True, **config):
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")
        self.home = Path(self._folder.name)
        self.env = {**os.environ, "HOOKWIRE_HOME": str(self.home), "HERMES_HOME": str(self.home / "hermes")}
        self.process, self._all_start = None, all_start
        config = {
            "version": 1,
            "plugins": {"audit": {"builtin": "jsonl"}, **plugins},
            "profiles": {name: {"plugins": listed} for name, listed in profiles.items()},
            "budgets": {hook: budget for plugin in plugins.values() for hook in plugin.get("hooks", ()) if hook != "*"},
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
            self.process.send_signal(signal.SIGCONT)
            self.end(signal.SIGTERM)
        for log in [self.home / "broker.log", *self.home.glob("hermes/logs/*.log")]:
            print(log.name, log.read_text()[-3000:])
        self._folder.cleanup()

    def start(self):
        with open(self.home / "broker.log", "a") as log:
            earlier_starts = self.log().count("serving")
            self.process = subprocess.Popen([HOOKWIRE, "serve"], env=self.env, stderr=log)
        until(lambda: self.process.poll() is not None or self.log().count("serving") > earlier_starts)
        assert self.process.poll() is None, self.log()
        if self._all_start:
            self.run("status", "--wait", "60s")

    def end(self, number):
        self.process.send_signal(number)
        self.process.wait(PATIENCE)
        self.process = None

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def log(self):
        return (self.home / "broker.log").read_text()

    def run(self, *args):
        ran = subprocess.run([HOOKWIRE, *args], env=self.env, capture_output=True, text=True, timeout=PATIENCE)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def emit(self, hook, profile, **payload):
        return json.loads(self.run("emit", hook, "--profile", profile, "--json", "--payload", json.dumps(payload)))

    def replay(self, profile, *events):
        """Each event is (hook, payload)."""
        lines = [json.dumps({"hook": hook, "profile": profile, "payload": payload}) for hook, payload in events]
        (file := self.home / "replayed.jsonl").write_text("\n".join(lines) + "\n")
        self.run("replay", str(file))

    def status(self):
        return json.loads(self.run("status", "--json"))

    def plugin(self, profile, name):
        plugins = next(it["plugins"] for it in self.status()["profiles"] if it["name"] == profile)
        return next(it for it in plugins if it["name"] == name)

    def lines(self, profile, plugin="audit"):
        path = self.home / "data" / plugin / profile / "events.jsonl"
        text = path.read_text() if path.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def events(self, profile, hook=None, *, count=1, plugin="audit", **envelope):
        """A profile's audited events that match, once there are `count` of them and no more are queued."""

        def matching():
            wanted = {**envelope, **({"hook": hook} if hook else {})}
            return [it for it in self.lines(profile, plugin) if "hook" in it and wanted.items() <= it.items()]

        until(lambda: len(matching()) >= count and self.plugin(profile, plugin)["queued"] == 0, f"{hook} is observed")
        return matching()
