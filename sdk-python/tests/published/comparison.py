"""Plays a case in a fresh home, and returns all that the model and the user saw."""

import json
import re
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from published import typist
from rig import PATIENCE
from rig.hermes import Hermes
from rig.home import TemporaryHome

# What differs between any two runs, each with its replacement.
VARYING = {
    r"script:[0-9a-f]{8}": "<script>",
    r"call_[0-9a-f]{12}": "<call>",
    r"\d{8}_\d{6}_[0-9a-f]{6}": "<session>",
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "<uuid>",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*": "<time>",
    r"(?<=Conversation started: )\w+, \w+ \d+, \d+": "<date>",
}


class Backend(ThreadingHTTPServer):
    """Stands in for a plugin's own service. `answer` is a case's `backend`."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        status, answer = self.server.answer(request)
        reply = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PATCH = do_POST


@contextmanager
def fresh_home():
    # The path is as long as a broker's, in case a plugin counts characters.
    with TemporaryHome() as folder:
        yield Path(folder)


class Side:
    """One Hermes in `home`, with the case's plugin enabled in its own process.

    `environment` is the folder of the Python environment that has both.
    """

    def __init__(self, case, model, home, environment):
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], "other people's code must not reach a network"
        self.case = case
        self.model = model
        self.home = home
        self.backend = Backend(case.backend)
        self.hermes = Hermes(self, model, version=case.hermes, enable=False)
        self._programs = environment / "bin"
        self.hermes.env["PATH"] = self.hermes.env["PATH"].replace(
            str(self.hermes.command.parent), str(self._programs), 1
        )
        self._first_request = len(model.requests)
        self._shown = []

    def __enter__(self):
        case = self.case
        config = {
            **self.hermes.config,
            "platform_toolsets": {"cli": ["terminal", "file", "skills"]},
            "plugins": {"enabled": [case.name]},
            **case.config,
        }
        dotenv = [f"{name}={value}\n" for name, value in case.dotenv.items()]
        files = {"hermes/config.yaml": config, "hermes/.env": "".join(dotenv)}
        for name, content in {**files, **case.files}.items():
            text = content if isinstance(content, str) else json.dumps(content)
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self._fill(text))
        if case.prepare:
            self._run("sh", "-ec", case.prepare).check_returncode()
        return self

    def __exit__(self, *_):
        self.backend.shutdown()
        self.backend.server_close()

    def play(self):
        """Types the case's lines into one chat, and then runs its subcommands."""
        lines = [
            self._fill(line) if isinstance(line, str) else self._script(line)
            for line in self.case.chat
        ]
        python, hermes = self._programs / "python", self._programs / "hermes"
        # With -P, the files beside typist.py cannot hide Hermes's modules.
        chat = self._run(python, "-P", typist.__file__, *lines)
        outputs = chat.stdout.split(typist.FENCE)[1::2]
        for line, output in zip(lines, outputs, strict=True):
            self._shown.append({"typed": line, "output": output.strip()})

        for command in self.case.subcommands:
            ran = self._run(hermes, *command.split())
            self._shown.append(
                {"ran": command, "output": ran.stdout, "code": ran.returncode}
            )

    def record(self):
        """Returns what must be the same on both sides, with what varies masked."""
        requests = self.model.requests[self._first_request :]
        # A plugin's own request, which has no tools, may race with those of a turn.
        requests.sort(key=lambda request: "tools" not in request)
        record = {
            "offered": [request.get("tools") for request in requests],
            "told": [request["messages"] for request in requests],
            "shown": self._shown,
            "files": self.hermes.wrote(),
            "effects": self.case.effects(self),
        }
        text = json.dumps(record, ensure_ascii=False)
        text = text.replace(str(self.home), "{home}")
        text = text.replace(self.backend.url, "{backend}")
        for pattern, mask in VARYING.items():
            text = re.sub(pattern, mask, text)
        return json.loads(text)

    def _script(self, steps):
        return self.model.script(*json.loads(self._fill(json.dumps(steps))))

    def _fill(self, text):
        text = text.replace("{home}", str(self.home))
        return text.replace("{backend}", self.backend.url)

    def _run(self, *command):
        ran = subprocess.run(
            command,
            env={**self.hermes.env, **self.case.variables},
            cwd=self.hermes.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        # pytest shows this output if the test fails.
        print(ran.stdout[-3000:], ran.stderr[-3000:])
        return ran


def as_lines(value, path=""):
    """Yields each line of text in a record, after its place, for a short diff."""
    if value and isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, member in members:
            yield from as_lines(member, f"{path}/{key}")
    elif isinstance(value, str):
        for line in value.split("\n"):
            yield f"{path}: {line}"
    else:
        yield f"{path} = {value}"
