"""Runs real Hermes, offline.

Hermes's model is on loopback, and so is the proxy that any other request would go to.
"""

import json
import os
import pty
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from rig import PATIENCE, TOOLS, free_port, open_url, until
from rig.shell import Shell

API_KEY = "0123456789abcdef0123456789abcdef"
PROMPT_SIGN = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
# These are a third party's packages, which must not reach any network.
REPACKAGED = ("0.21.5", "0.22.2")


def versions(*names):
    """Returns test parameters. Each name is of an environment from `scripts/test`."""
    parameters = []
    for name in names:
        marks = [pytest.mark.repackaged] if name in REPACKAGED else []
        parameters.append(pytest.param(name, marks=marks))
    return parameters


class Hermes(Shell):
    """A Hermes home inside the broker's temporary home.

    With `enable`, the bridge is enabled by `hookwire hermes enable --all`. Other
    keyword arguments replace top-level keys of the root profile's config.yaml. The
    default version, 0.19.0, also has hookwire in its own environment, as the first
    release was installed.
    """

    def __init__(
        self, broker, model, profiles=(), version="0.19.0", enable=True, **root_config
    ):
        if version in REPACKAGED:
            interfaces = [name for _, name in socket.if_nameindex()]
            assert interfaces == ["lo"], "use scripts/test"
        self.model = model
        self.version = version
        self.command = TOOLS / f"hermes-{version}" / "bin" / "hermes"
        # The home of the root profile, and the working directory of every tool.
        self.root = broker.home / "hermes"
        self.work = broker.home / "work"
        self.work.mkdir()
        self._output_file = broker.home / "hermes.out"

        managed = broker.home / "managed"
        managed.mkdir()
        self.env = {
            "PATH": f"{self.command.parent}:{_path_without_agents()}",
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
        self.config = _offline_config(model, self.work)

        self._write_home(self.root, {**self.config, **root_config})
        for profile in profiles:
            self.add_profile(profile)
        if enable:
            self.hookwire("hermes", "enable", "--all")

    def add_profile(self, name):
        self._write_home(self.root / "profiles" / name, self.config)

    def _write_home(self, home, config):
        version = self.version.removesuffix("-alone")
        files = {
            "config.yaml": config,
            # These are fresh copies of what Hermes would otherwise fetch.
            ".update_check": {
                "ts": time.time(),
                "behind": 0,
                "rev": None,
                "ver": version,
            },
            "models_dev_cache.json": {"mock": {"models": {}}},
            "cache/openrouter_model_metadata.json": {
                "mock": {"context_length": 256000}
            },
        }
        (home / "cache").mkdir(parents=True)
        for name, content in files.items():
            (home / name).write_text(json.dumps(content))

    def add_plugin(self, name, source):
        """Writes an in-process plugin, which `plugins.enabled` must also name."""
        folder = self.root / "plugins" / name
        folder.mkdir(parents=True)
        (folder / "plugin.yaml").write_text(f"name: {name}\n")
        (folder / "__init__.py").write_text(source)

    def start(self, *args, **env):
        """Starts a `hermes` command, and returns its process."""
        with open(self._output_file, "a") as output:
            return subprocess.Popen(
                [self.command, *args],
                env={**self.env, **env},
                cwd=self.work,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def run(self, *args, **env):
        """Runs a `hermes` command to its end, and returns what it printed."""
        self._output_file.write_text("")
        with stopping(self.start(*args, **env)) as process:
            process.wait(PATIENCE)
        printed = self._output_file.read_text()
        # pytest shows this output if the test fails.
        print(printed[-2000:])
        return printed

    def wrote(self):
        """Returns the names of the files that tools have made."""
        return sorted(path.name for path in self.work.iterdir())

    def log(self):
        return "".join(path.read_text() for path in self.root.rglob("agent.log"))

    @contextmanager
    def interactive_chat(self, message):
        """Types one message into `hermes chat` on a terminal."""
        our_end, their_end = pty.openpty()
        chat = subprocess.Popen(
            [self.command, "chat"],
            env={**self.env, "TERM": "xterm"},
            cwd=self.work,
            stdin=their_end,
            stdout=their_end,
            stderr=their_end,
            start_new_session=True,
        )
        os.close(their_end)
        screen = bytearray()

        def read_screen():
            # Reading fails once the chat has ended.
            with suppress(OSError):
                while output := os.read(our_end, 65536):
                    screen.extend(output)

        def press_enter_unless_sent():
            # Hermes takes an Enter right after other keys for a pasted line break.
            time.sleep(0.5)
            if message in self.model.heard(message):
                return True
            os.write(our_end, b"\r")
            return False

        threading.Thread(target=read_screen, daemon=True).start()
        with stopping(chat):
            until(lambda: PROMPT_SIGN.encode() in screen, "the chat prompts")
            os.write(our_end, message.encode())
            until(press_enter_unless_sent, "the model gets the message")
            yield
        os.close(our_end)

    @contextmanager
    def gateway(self, **variables):
        """Runs Hermes's gateway, and yields a function that sends it one turn."""
        port = free_port()
        self._configure_api_server(port, variables)

        def chat(profile, message, session=None, **headers):
            return _send_turn(port, profile, message, session, headers)

        env = {name: str(value) for name, value in variables.items()}
        with stopping(self.start("gateway", "run", **env)) as process:
            until(
                lambda: process.poll() is not None or _listens(port),
                "the gateway listens",
            )
            assert process.poll() is None, self._output_file.read_text()
            yield chat

    def _configure_api_server(self, port, variables):
        variables = {
            "API_SERVER_ENABLED": "true",
            "API_SERVER_HOST": "127.0.0.1",
            "API_SERVER_PORT": port,
            "API_SERVER_KEY": API_KEY,
            **variables,
        }
        lines = [f"{name}={value}\n" for name, value in variables.items()]
        (self.root / ".env").write_text("".join(lines))
        for profile_config in self.root.glob("profiles/*/config.yaml"):
            with open(profile_config.with_name(".env"), "a") as secrets:
                print(f"API_SERVER_KEY={API_KEY}", file=secrets)


def _path_without_agents():
    """Returns `PATH` without the folders in which `setup` would find a coding agent."""

    def has_agent(folder):
        programs = ("claude", "codex", "gemini")
        return any(shutil.which(program, path=folder) for program in programs)

    folders = os.environ["PATH"].split(":")
    return ":".join(
        it for it in folders if it.endswith("/usr/bin") or not has_agent(it)
    )


def _offline_config(model, work):
    """Returns a config.yaml that turns off whatever would use the network or wait."""
    tools = ["terminal", "file", "todo", "delegation", "code_execution"]
    return {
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
        "telemetry": {
            "shared_metrics": {"enabled": False, "send": False, "offer_version": 2}
        },
        "auxiliary": {"title_generation": {"enabled": False}},
        "agent": {
            "environment_probe": False,
            "api_max_retries": 2,
            "auto_recovery_cycles": 0,
        },
        "approvals": {
            "mode": "manual",
            "timeout": 1,
            "destructive_slash_confirm": False,
        },
        "terminal": {"cwd": str(work)},
        "kanban": {"dispatch_in_gateway": False, "auto_decompose": False},
        "platforms": {"irc": {"enabled": False}},
        "platform_toolsets": {"cli": tools, "api_server": tools, "irc": tools},
    }


def _send_turn(port, profile, message, session, headers):
    """Sends one message to a gateway's API server, and returns the agent's reply."""
    prefix = "" if profile == "default" else f"/p/{profile}"
    headers |= {
        "Authorization": f"Bearer {API_KEY}",
        "Content-Type": "application/json",
    }
    if session:
        headers["X-Hermes-Session-Id"] = session
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{prefix}/v1/chat/completions",
        json.dumps({"messages": [{"role": "user", "content": message}]}).encode(),
        headers,
    )
    with open_url(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def stopping(process):
    """Kills the process at the end of the block, if it is still running."""
    try:
        yield process
    finally:
        process.kill()
        process.wait()
