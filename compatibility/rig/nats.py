"""Runs a `nats-server` on loopback, and calls its JetStream API.

A request is a few lines of text, so the scripts need no client library.
"""

import json
import socket
import subprocess
from dataclasses import dataclass
from typing import Any

from rig.home import PATIENCE_SECONDS, Home


@dataclass(frozen=True)
class Reply:
    body: bytes
    # The subject that acknowledges the message, if a consumer delivered it.
    reply_subject: str


class Nats:
    """A server that stores its streams in a home, and ends with that home."""

    def __init__(self, home: Home) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.home = home
        self.url = f"nats://127.0.0.1:{self.port}"
        self.start()

    def start(self) -> None:
        address = ["--addr", "127.0.0.1", "--port", str(self.port)]
        storage = ["--jetstream", "--store_dir", "jetstream"]
        self.process = self.home.spawn(
            "nats-server", *address, *storage, stderr=subprocess.PIPE
        )
        assert self.process.stderr
        for line in self.process.stderr:
            if "Server is ready" in line:
                return
        raise RuntimeError("nats-server ended before it was ready")

    def request(
        self, subject: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> Reply:
        """Publishes one message, and waits for the reply."""
        if headers:
            fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            head = f"NATS/1.0\r\n{fields}\r\n".encode()
            command = f"HPUB {subject} reply {len(head)} {len(head) + len(body)}\r\n"
        else:
            head = b""
            command = f"PUB {subject} reply {len(body)}\r\n"
        greeting = 'CONNECT {"headers": true}\r\nSUB reply 1\r\n'

        with socket.create_connection(
            ("127.0.0.1", self.port), PATIENCE_SECONDS
        ) as connection:
            connection.sendall((greeting + command).encode() + head + body + b"\r\n")
            with connection.makefile("rb") as lines:
                heading = next(
                    line for line in lines if line.startswith((b"MSG", b"HMSG"))
                )
                # The heading is `MSG subject id [reply] size` or `HMSG subject id
                # [reply] header_size size`.
                kind, _subject, _id, *rest = heading.decode().split()
                message = lines.read(int(rest.pop()))
        header_size = int(rest.pop()) if kind == "HMSG" else 0
        return Reply(message[header_size:], rest[0] if rest else "")

    def call(self, operation: str, arguments: object = None) -> Any:
        """Calls an operation of the JetStream API that must succeed."""
        body = b"" if arguments is None else json.dumps(arguments).encode()
        result = json.loads(self.request(f"$JS.API.{operation}", body).body)
        if "error" in result:
            raise RuntimeError(f"{operation} failed: {result['error']}")
        return result
