"""Runs real Claude Code, Codex and Gemini CLI, headless and offline.

Each has a home inside the broker's temporary home, and settings that let every tool run
unasked, so that only a hook can stop one.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess

import pytest

from rig import PATIENCE, TOOLS, until
from rig.agent_model import AgentModel
from rig.shell import Shell

PROGRAMS = TOOLS / "agents" / "node_modules" / ".bin"
PROMPT = "Get on with it."


class Agent(Shell):
    """One host, for the length of a `with` block. Its profile has the host's name."""

    def __init__(self, broker, enable=True):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "use scripts/test"
        self.broker = broker
        self.home = broker.home / f"{self.name}-user"
        self.cwd = self.home / "project"
        self.settings = self.home / self.settings_path
        self.cwd.mkdir(parents=True)
        self.settings.parent.mkdir()
        (self.home / "tmp").mkdir()
        self.model = AgentModel()
        self.env = {
            "PATH": f"{PROGRAMS}:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "HOOKWIRE_HOME": str(broker.home),
        }
        self.go_offline()
        self._enable = enable
        self._process = None

    def __enter__(self):
        if self._enable:
            self.hookwire(self.name, "enable")
            self.trust()
        return self

    def __exit__(self, *_):
        if self._process and self._process.poll() is None:
            self.kill()
        self.model.shutdown()
        self.model.server_close()
        # pytest shows this output if the test fails.
        print(self.output()[-3000:])

    def trust(self):
        """Does what a user must before the host runs new hooks."""

    def edit_settings(self, change):
        settings = json.loads(self.settings.read_text())
        change(settings)
        self.settings.write_text(json.dumps(settings))

    def start(self, *steps):
        self.model.steps[:] = steps
        self.model.requests.clear()
        with open(self.home / "output", "w") as output:
            self._process = subprocess.Popen(
                [*self.command, PROMPT],
                env=self.env,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def turn(self, *steps):
        """Runs one turn to its end, and returns the last request to the model."""
        self.start(*steps)
        self._process.wait(PATIENCE)
        until(lambda: not self.relays(), "the relay has ended")
        return self.model.requests[-1] if self.model.requests else ""

    def kill(self):
        """Kills the host, and the launcher that Codex and Gemini CLI run under."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait(PATIENCE)

    def has_written_tokens(self):
        transcripts = self.settings.parent.rglob("*.jsonl")
        return any('"output_tokens"' in file.read_text() for file in transcripts)

    def relays(self):
        return list(self.broker.home.glob("run/h/*"))

    def output(self):
        file = self.home / "output"
        return file.read_text() if file.exists() else ""

    def files(self):
        return sorted(file.name for file in self.cwd.iterdir())


class ClaudeCode(Agent):
    name = "claude-code"
    settings_path = ".claude/settings.json"
    command = ("claude", "--permission-mode", "default", "--print")
    tool_event = "PreToolUse"

    def go_offline(self):
        self.env |= {
            "ANTHROPIC_API_KEY": "none",
            "ANTHROPIC_BASE_URL": self.model.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        }
        allowed = ["Agent", "Bash", "Edit", "Read", "Write"]
        self.settings.write_text(json.dumps({"permissions": {"allow": allowed}}))

    def shell(self, command):
        return "Bash", {"command": command}

    def write(self, path, text):
        return "Write", {"file_path": str(self.cwd / path), "content": f"{text}\n"}


class Codex(Agent):
    name = "codex"
    settings_path = ".codex/hooks.json"
    command = ("codex", "exec", "--skip-git-repo-check")
    tool_event = "PreToolUse"

    def go_offline(self):
        self.config = self.settings.with_name("config.toml")
        self.config.write_text(f"""\
check_for_update_on_startup = false
model = "gpt-5.5"
model_provider = "scripted"
sandbox_mode = "danger-full-access"
[analytics]
enabled = false
[model_providers.scripted]
base_url = "{self.model.url}/v1"
name = "scripted"
request_max_retries = 0
wire_api = "responses"
[features]
apps = false
daemon_updates = false
plugins = false
""")

    def trust(self):
        """Writes what Codex does when its user trusts each hook."""
        client = {"clientInfo": {"name": "test", "version": "0"}}
        calls = [("initialize", client), ("hooks/list", {"cwds": [str(self.cwd)]})]
        with subprocess.Popen(
            ["codex", "app-server"],
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as server:
            for number, (method, params) in enumerate(calls):
                request = {"id": number, "method": method, "params": params}
                print(json.dumps(request), file=server.stdin, flush=True)
                reply = {}
                while reply.get("id") != number:
                    reply = json.loads(server.stdout.readline())
        untrusted = self.config.read_text().partition("[hooks.state")[0]
        self.config.write_text(
            untrusted
            + "".join(
                '[hooks.state."{key}"]\ntrusted_hash = "{currentHash}"\n'.format(**hook)
                for hook in reply["result"]["data"][0]["hooks"]
            )
        )

    def shell(self, command):
        return "exec_command", {"cmd": command}

    def write(self, path, text):
        patch = [
            "*** Begin Patch",
            f"*** Add File: {path}",
            f"+{text}",
            "*** End Patch",
        ]
        return "apply_patch", "\n".join(patch)


class Gemini(Agent):
    name = "gemini"
    settings_path = ".gemini/settings.json"
    command = ("gemini", "--yolo", "--model", "gemini-2.5-pro", "--prompt")
    tool_event = "BeforeTool"

    def go_offline(self):
        self.env |= {
            "GEMINI_API_KEY": "none",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
        }
        settings = {
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        self.settings.write_text(json.dumps(settings))

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def write(self, path, text):
        return "write_file", {"file_path": str(path), "content": f"{text}\n"}


AGENTS = (ClaudeCode, Codex, Gemini)
each_agent = pytest.mark.parametrize("host", AGENTS, ids=lambda host: host.name)
