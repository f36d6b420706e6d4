"""Trace backends on loopback: a strict stand-in for Langfuse, and real Arize Phoenix."""

import base64
import gzip
import json
import os
import subprocess
import tempfile
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from rig import TOOLS, free_port, until
from rig.hermes import stopping


class Langfuse(ThreadingHTTPServer):
    """Takes what Langfuse's OTLP route takes. The key `pk-lf-NAME`, with the secret `sk-lf-NAME`, selects a project.

    `answers` holds what the next requests get instead: (status, headers, body), or a function to call first.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.max_bytes, self.answers, self.statuses, self.bodies, self.spans = 5_000_000, [], [], [], []
        self.wanted_headers = {
            "content-type": "application/x-protobuf",
            "content-encoding": "gzip",
            "x-langfuse-ingestion-version": "4",
        }
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """Tests kill the tracer in mid-request."""

    def keys(self, project):
        return {"langfuse": {"public_key": f"pk-lf-{project}", "secret_key": f"sk-lf-{project}", "base_url": self.url}}

    def roots(self, count):
        """The roots, once there are this many."""
        return until(
            lambda: len(roots := [it for it in self.spans if not it.parent]) >= count and roots, "the roots arrive"
        )

    def tree(self, span):
        """A span's name, with a `!` for an error, and its children in the order of their starts."""
        children = sorted((it for it in self.spans if it.parent == span.id), key=lambda it: it.start)
        name = span.name + ("!" if span.error else "")
        return {name: [self.tree(child) for child in children]} if children else name


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answers.pop(0) if self.server.answers else None
        status, headers, reply = (answer() if callable(answer) else answer) or (
            self._ingest(body),
            {},
            b'{"id": "queued"}',
        )
        self.server.statuses.append(status)
        self.send_response(status)
        for name, value in {**headers, "content-length": len(reply)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply)

    def _ingest(self, body):
        scheme, _, credentials = self.headers.get("authorization", "").partition(" ")
        public, _, secret = base64.b64decode(credentials).decode().partition(":")
        project = public.removeprefix("pk-lf-")
        if self.path != "/api/public/otel/v1/traces":
            return 404
        if (scheme, public, secret) != ("Basic", f"pk-lf-{project}", f"sk-lf-{project}"):
            return 401
        if any(self.headers[name] != value for name, value in self.server.wanted_headers.items()):
            return 400
        if len(body := gzip.decompress(body)) > self.server.max_bytes:
            return 413
        resources = ExportTraceServiceRequest.FromString(body).resource_spans
        spans = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
        if any((len(span.trace_id), len(span.span_id)) != (16, 8) for span in spans):
            return 400
        self.server.bodies.append(body)
        self.server.spans += [_plain(span, project) for span in spans]
        return 200


def _plain(span, project):
    def value(any_value):
        held = getattr(any_value, any_value.WhichOneof("value"))
        return [value(item) for item in held.values] if hasattr(held, "values") else held

    attributes = {
        it.key.removeprefix("langfuse.").removeprefix("observation."): value(it.value) for it in span.attributes
    }
    ids = {"trace": span.trace_id.hex(), "id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
    times = {"start": span.start_time_unix_nano, "end": span.end_time_unix_nano}
    return SimpleNamespace(
        name=span.name, project=project, error=span.status.message, attributes=attributes, **ids, **times
    )


# Phoenix's gRPC listener would bind every interface, whatever PHOENIX_HOST says.
_LAUNCHER = """
import sys
from phoenix.server import grpc_server, main
async def stay_closed(self): pass
grpc_server.GrpcServer.__aenter__ = stay_closed
sys.argv = ["phoenix", "serve"]
main.main()
"""


def _get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        error.close()
    except OSError:
        pass
    return None


@contextmanager
def phoenix():
    """Gives its URL, and the function that reads a project's spans back through its API."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    settings = {
        "HOST": "127.0.0.1",
        "PORT": str(port),
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
        "DISABLE_AGENT_ASSISTANT": "true",
        "AGENTS_DISABLE_BASH": "true",
        "ENABLE_MCP_SERVER": "false",
        "ALLOWED_SANDBOX_PROVIDERS": "NONE",
    }
    with tempfile.TemporaryDirectory() as home:
        env = {f"PHOENIX_{name}": value for name, value in {**settings, "WORKING_DIR": home}.items()}
        command = [TOOLS / "phoenix/bin/python", "-c", _LAUNCHER]
        with stopping(
            subprocess.Popen(command, env={**env, "HOME": home, "PATH": os.environ["PATH"]}, stdout=subprocess.DEVNULL)
        ):
            until(lambda: _get(f"{url}/readyz") is not None, "Phoenix is ready")
            yield (
                url,
                lambda project: json.loads(_get(f"{url}/v1/projects/{project}/spans?limit=1000") or '{"data": []}')[
                    "data"
                ],
            )
