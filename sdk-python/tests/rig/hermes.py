"""Real Hermes, offline: its model is on loopback, and so is the proxy that any other request would go to."""

import json
import os
import pty
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from rig import HOOKWIRE, PATIENCE, TOOLS, free_port, until

API_KEY = "0123456789abcdef0123456789abcdef"
PROMPT_SIGN = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
# These are a third party's packages, which must not reach any network.
REPACKAGED = ("0.21.5", "0.22.2")


def versions(*names):
    """Parameters for a test. Each name is that of an environment that `scripts/test` makes."""
    return [pytest.param(name, marks=[pytest.mark.repackaged] * (name in REPACKAGED)) for name in names]


class Hermes:
    """A Hermes home beside the broker's, with the bridge enabled by `hookwire hermes enable --all`.

    The default version, 0.19.0, also has hookwire in its own environment, as the first release was installed.
    """

    def __init__(self, broker, model, profiles=(), version="0.19.0", enable=True, **root_config):
        assert version not in REPACKAGED or [name for _, name in socket.if_nameindex()] == ["lo"], "use scripts/test"
        self.root, self.work, self.version = broker.home / "hermes", broker.home / "work", version
        self.model = model
        self.command = TOOLS / f"hermes-{version}" / "bin" / "hermes"
        (managed := broker.home / "managed").mkdir()
        self.work.mkdir()
        self.env = {
            "PATH": f"{self.command.parent}:{os.environ['PATH']}",
            "HOME": str(broker.home),
            "HERMES_HOME": str(self.root),
            "HOOKWIRE_HOME": str(broker.home),
            "HERMES_MANAGED_DIR": str(managed),
            "HERMES_DISABLE_LAZY_INSTALLS": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HTTP_PROXY": model.url,
            "HTTPS_PROXY": model.url,
            "NO_PROXY": "127.0.0.1,localhost",
        }
        tools = ["terminal", "file", "todo", "delegation", "code_execution"]
        self.config = {
            "model": {
                "provider": "custom",
                "default": "mock",
                "base_url": f"{model.url}/v1",
                "api_key": "mock",
                "context_length": 256000,
            },
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            "model_catalog": {"enabled": False},
            "curator": {"enabled": False},
            "lsp": {"enabled": False},
            "telemetry": {"shared_metrics": {"enabled": False, "send": False, "offer_version": 2}},
            "auxiliary": {"title_generation": {"enabled": False}},
            "agent": {"environment_probe": False, "api_max_retries": 2, "auto_recovery_cycles": 0},
            "approvals": {"mode": "manual", "timeout": 1, "destructive_slash_confirm": False},
            "terminal": {"cwd": str(self.work)},
            "kanban": {"dispatch_in_gateway": False, "auto_decompose": False},
            "platforms": {"irc": {"enabled": False}},
            "platform_toolsets": {"cli": tools, "api_server": tools, "irc": tools},
        }
        self._write_home(self.root, {**self.config, **root_config})
        for profile in profiles:
            self.add_profile(profile)
        if enable:
            self.hookwire("hermes", "enable", "--all")

    def add_profile(self, name):
        self._write_home(self.root / "profiles" / name, self.config)

    def hookwire(self, *args, code=0, stdin="", **env):
        """Runs `hookwire` as from the shell that runs Hermes, and returns all that it printed."""
        streams = {"input": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ran = subprocess.run([HOOKWIRE, *args], env={**self.env, **env}, timeout=PATIENCE, **streams)
        assert ran.returncode == code, ran.stdout
        return ran.stdout

    def _write_home(self, home, config):
        (home / "cache").mkdir(parents=True)
        for name, content in {
            "config.yaml": config,
            # Fresh copies of what Hermes would otherwise fetch.
            ".update_check": {"ts": time.time(), "behind": 0, "rev": None, "ver": self.version.removesuffix("-alone")},
            "models_dev_cache.json": {"mock": {"models": {}}},
            "cache/openrouter_model_metadata.json": {"mock": {"context_length": 256000}},
        }.items():
            (home / name).write_text(json.dumps(content))

    def add_plugin(self, name, source):
        """An in-process plugin of the root profile, which must also name it in `plugins.enabled`."""
        (folder := self.root / "plugins" / name).mkdir(parents=True)
        (folder / "plugin.yaml").write_text(f"name: {name}\n")
        (folder / "__init__.py").write_text(source)

    def start(self, *args, **env):
        with open(self.work.parent / "hermes.out", "a") as out:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
            return subprocess.Popen([self.command, *args], env={**self.env, **env}, cwd=self.work, **streams)

    def run(self, *args, **env):
        """Returns what it printed."""
        (out := self.work.parent / "hermes.out").write_text("")
        with stopping(self.start(*args, **env)) as process:
            process.wait(PATIENCE)
        print(out.read_text()[-2000:])
        return out.read_text()

    @contextmanager
    def interactive_chat(self, message):
        """Types one message into `hermes chat` on a terminal."""
        ours, theirs = pty.openpty()
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
        chat = subprocess.Popen([self.command, "chat"], env={**self.env, "TERM": "xterm"}, cwd=self.work, **streams)
        os.close(theirs)
        screen = bytearray()

        def read():
            # Reading fails once the chat has ended.
            with suppress(OSError):
                while output := os.read(ours, 65536):
                    screen.extend(output)

        def is_sent():
            # Hermes takes an Enter that follows other keys at once for a pasted line break.
            time.sleep(0.5)
            if not (was_heard := message in self.model.heard(message)):
                os.write(ours, b"\r")
            return was_heard

        threading.Thread(target=read, daemon=True).start()
        with stopping(chat):
            until(lambda: PROMPT_SIGN.encode() in screen, "the chat prompts")
            os.write(ours, message.encode())
            until(is_sent, "the model gets the message")
            yield
        os.close(ours)

    def doctor(self, *args, code=0, **env):
        """The report, in which each finding is one line of text."""
        printed = self.hookwire("doctor", "--json", *args, code=code, **env)
        report = json.loads(printed.splitlines()[0])
        assert report["ok"] == (code == 0)
        for kind in ("problems", "warnings"):
            report[kind] = "\n".join("{subject}: {what}; fix: {fix}".format(**it) for it in report[kind])
        return report

    def wrote(self):
        return sorted(path.name for path in self.work.iterdir())

    def log(self):
        return "".join(path.read_text() for path in self.root.rglob("agent.log"))

    @contextmanager
    def gateway(self, **variables):
        """Runs the gateway, and gives the function that sends it one turn."""
        port = free_port()
        api = {
            "API_SERVER_ENABLED": "true",
            "API_SERVER_HOST": "127.0.0.1",
            "API_SERVER_PORT": port,
            "API_SERVER_KEY": API_KEY,
        }
        (self.root / ".env").write_text("".join(f"{name}={value}\n" for name, value in {**api, **variables}.items()))
        for profile in self.root.glob("profiles/*/config.yaml"):
            with open(profile.with_name(".env"), "a") as secrets:
                print(f"API_SERVER_KEY={API_KEY}", file=secrets)

        def chat(profile, message, session=None):
            prefix = "" if profile == "default" else f"/p/{profile}"
            headers = {"Authorization": f"Bearer {API_KEY}", "Content-Type": "application/json"}
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}{prefix}/v1/chat/completions",
                json.dumps({"messages": [{"role": "user", "content": message}]}).encode(),
                {**headers, **({"X-Hermes-Session-Id": session} if session else {})},
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=PATIENCE
            ) as response:
                return json.load(response)["choices"][0]["message"]["content"]

        with stopping(
            self.start("gateway", "run", **{name: str(value) for name, value in variables.items()})
        ) as process:
            until(lambda: process.poll() is not None or _listens(port), "the gateway listens")
            assert process.poll() is None, (self.work.parent / "hermes.out").read_text()
            yield chat


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def stopping(process):
    try:
        yield process
    finally:
        process.kill()
        process.wait()
