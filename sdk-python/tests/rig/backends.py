"""On loopback: a strict stand-in for Langfuse, real Phoenix, and a proxy."""

import base64
import gzip
import json
import os
import select
import socket
import ssl
import subprocess
import threading
import urllib.error
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)

from rig import TOOLS, free_port, open_url, until
from rig.hermes import stopping
from rig.home import TemporaryHome


class Langfuse(ThreadingHTTPServer):
    """Accepts only what Langfuse's OTLP route accepts.

    The key `pk-lf-NAME`, with the secret `sk-lf-NAME`, selects the project NAME.

    A test can queue answers for the next requests in `answers`. Each is a tuple of
    status, headers and body, or a function that returns one. If the function returns
    nothing, the request is handled as usual.

    The server also stands in for a collector, which takes `/v1/traces` without a key.
    `tls` is a file with its key and certificate.
    """

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        # A request with a span of this name gets a 400.
        self.refused_name = None
        self.max_bytes = 5_000_000
        self.answers = []
        # The status of every response, and the bodies and spans that were accepted.
        self.statuses = []
        self.bodies = []
        self.spans = []
        self.scores = []
        self.wanted_headers = {
            "content-type": "application/x-protobuf",
            "content-encoding": "gzip",
            "x-langfuse-ingestion-version": "4",
        }
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """Prints nothing, because tests kill the tracer in the middle of a request."""

    def keys(self, project):
        """Returns the tracer's `config` for a project."""
        return {
            "langfuse": {
                "public_key": f"pk-lf-{project}",
                "secret_key": f"sk-lf-{project}",
                "base_url": self.url,
            }
        }

    def roots(self, count):
        """Returns the root spans, once there are at least `count` of them."""

        def enough_roots():
            roots = [span for span in self.spans if not span.parent]
            return roots if len(roots) >= count else None

        return until(enough_roots, "the roots arrive")

    def tree(self, root):
        """Returns a span's name, or a dict from its name to its children's trees.

        A `!` after a name marks an error. Children are in the order of their starts.
        """
        name = root.name + ("!" if root.error else "")
        children = [span for span in self.spans if span.parent == root.id]
        if not children:
            return name
        children.sort(key=lambda child: child.start)
        return {name: [self.tree(child) for child in children]}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answers.pop(0) if self.server.answers else None
        if callable(answer):
            answer = answer()
        if not answer:
            answer = (self._ingest(body), {}, b'{"id": "queued"}')

        status, headers, reply = answer
        self.server.statuses.append(status)
        self.send_response(status)
        for name, value in {**headers, "content-length": len(reply)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply)

    def _ingest(self, body):
        """Checks a request, keeps its spans, and returns the response's status."""
        scheme, _, credentials = self.headers.get("authorization", "").partition(" ")
        public, _, secret = base64.b64decode(credentials).decode().partition(":")
        project = public.removeprefix("pk-lf-")
        if self.path == "/v1/traces":
            return self._keep_spans(body, "")
        if self.path not in ("/api/public/otel/v1/traces", "/api/public/scores"):
            return 404
        if (scheme, public, secret) != (
            "Basic",
            f"pk-lf-{project}",
            f"sk-lf-{project}",
        ):
            return 401
        if self.path == "/api/public/scores":
            return self._keep_score(json.loads(body), project)
        if any(
            self.headers[name] != value
            for name, value in self.server.wanted_headers.items()
        ):
            return 400
        return self._keep_spans(body, project)

    def _keep_score(self, score, project):
        value = score["value"]
        is_valid = {
            "NUMERIC": isinstance(value, float),
            "BOOLEAN": value in (0, 1) and not isinstance(value, bool),
            "CATEGORICAL": isinstance(value, str),
            "TEXT": isinstance(value, str) and 0 < len(value) <= 500,
        }
        has_one_subject = ("traceId" in score) != ("sessionId" in score)
        if not (is_valid[score["dataType"]] and has_one_subject):
            return 400
        self.server.scores.append({**score, "project": project})
        return 200

    def _keep_spans(self, body, project):
        body = gzip.decompress(body)
        if len(body) > self.server.max_bytes:
            return 413
        spans = []
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                spans.extend(scope.spans)
        if any((len(span.trace_id), len(span.span_id)) != (16, 8) for span in spans):
            return 400
        if any(span.name == self.server.refused_name for span in spans):
            return 400
        self.server.bodies.append(body)
        self.server.spans += [_plain_span(span, project) for span in spans]
        return 200


def _plain_span(span, project):
    """Converts a protobuf span, and drops Langfuse's prefixes from its attributes."""
    attributes = {}
    for attribute in span.attributes:
        name = attribute.key.removeprefix("langfuse.").removeprefix("observation.")
        attributes[name] = _plain_value(attribute.value)
    return SimpleNamespace(
        name=span.name,
        project=project,
        error=span.status.message,
        attributes=attributes,
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
    )


def _plain_value(any_value):
    value = getattr(any_value, any_value.WhichOneof("value"))
    if hasattr(value, "values"):
        return [_plain_value(item) for item in value.values]
    return value


class Proxy(ThreadingHTTPServer):
    """A company's proxy, which makes tunnels to ports on loopback and lists them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.url = f"http://me:pw@127.0.0.1:{self.server_port}"
        self.ports = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """Prints nothing, because a tunnel ends when either side is killed."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Tunnel(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        if (
            self.headers["proxy-authorization"]
            != f"Basic {base64.b64encode(b'me:pw').decode()}"
        ):
            self.send_error(407)
            return
        port = int(self.path.rpartition(":")[2])
        self.server.ports.append(port)
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.send_response(200)
            self.end_headers()
            other_end = {far: self.connection, self.connection: far}
            while True:
                ready = select.select(list(other_end), [], [])[0][0]
                if not (data := ready.recv(1 << 16)):
                    return
                other_end[ready].sendall(data)


# Phoenix's gRPC listener would bind every interface, whatever PHOENIX_HOST says.
_LAUNCHER = """
import sys
from grpc.aio._server import Server
from phoenix.server import main
add_port = Server.add_insecure_port
Server.add_insecure_port = lambda self, at: add_port(self, "127.0.0.1" + at[4:])
sys.argv = ["phoenix", "serve"]
main.main()
"""


def _get(url):
    """Returns a response's body, or None if the request fails."""
    try:
        with open_url(url, timeout=30) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        error.close()
    except OSError:
        pass
    return None


@contextmanager
def phoenix():
    """Runs Phoenix, and yields two URLs and a function that reads a project's spans.

    The first URL is for HTTP, and the second for gRPC.
    """
    port, grpc_port = free_port(), free_port()
    url = f"http://127.0.0.1:{port}"
    settings = {
        "HOST": "127.0.0.1",
        "PORT": str(port),
        "GRPC_PORT": str(grpc_port),
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
        "DISABLE_AGENT_ASSISTANT": "true",
        "AGENTS_DISABLE_BASH": "true",
        "ENABLE_MCP_SERVER": "false",
        "ALLOWED_SANDBOX_PROVIDERS": "NONE",
    }

    def read_spans(project):
        body = _get(f"{url}/v1/projects/{project}/spans?limit=1000")
        # A project does not exist until its first span has arrived.
        return json.loads(body)["data"] if body else []

    with TemporaryHome() as home:
        env = {f"PHOENIX_{name}": value for name, value in settings.items()}
        env |= {"PHOENIX_WORKING_DIR": home, "HOME": home, "PATH": os.environ["PATH"]}
        command = [TOOLS / "phoenix/bin/python", "-c", _LAUNCHER]
        with stopping(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)):
            until(lambda: _get(f"{url}/readyz") is not None, "Phoenix is ready")
            yield url, f"http://127.0.0.1:{grpc_port}", read_spans
