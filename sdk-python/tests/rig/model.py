"""An OpenAI-style model on loopback that follows scripts.

The last user message names a script, or the kanban task that the script is filed under.
The number of assistant messages after that message picks the step. A step is one of:

- a text to answer with;
- a list of (tool, arguments) to call;
- an HTTP status to fail with;
- a function that returns one of these.
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCRIPT_NAME = re.compile(r"(?:script:|kanban task )(\w+)")
# The answer when there is no script, or after the script's last step.
FINAL_ANSWER = "All done."
USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "total_tokens": 120,
    "prompt_tokens_details": {"cached_tokens": 30},
    "completion_tokens_details": {"reasoning_tokens": 5},
}


def terminal(command):
    """Returns the step that runs one command with the `terminal` tool."""
    return [("terminal", {"command": command})]


class Model(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts = {}
        self.requests = []
        self.last_headers = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Prints nothing, because tests kill Hermes in the middle of a request."""

    def script(self, *steps):
        """Returns the message that makes the model take these steps."""
        name = uuid.uuid4().hex[:8]
        self.scripts[name] = steps
        return f"script:{name}"

    def heard(self, message):
        """Returns all the requests that contain the message, as one JSON text."""
        requests = [
            request
            for request in self.requests
            if message in json.dumps(request["messages"])
        ]
        return json.dumps(requests)

    def results(self, message):
        """Returns what each tool call of the message's script gave the model."""
        last_request = json.loads(self.heard(message))[-1]
        return [
            entry["content"]
            for entry in last_request["messages"]
            if entry["role"] == "tool"
        ]

    def step(self, messages):
        """Returns the step that answers a request with these messages."""
        steps_taken = 0
        for message in reversed(messages):
            if message["role"] == "assistant":
                steps_taken += 1
            elif message["role"] == "user":
                named = SCRIPT_NAME.search(json.dumps(message))
                if named:
                    return _step_of(self.scripts[named[1]], steps_taken)
        return FINAL_ANSWER


def _step_of(script, index):
    if index >= len(script):
        return FINAL_ANSWER
    step = script[index]
    return step() if callable(step) else step


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        status = 200 if self.path.endswith("/models") else 404
        self._send(status, json.dumps({"data": [{"id": "mock"}]}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "messages" not in request:
            self._send(404, "{}")
            return

        self.server.requests.append(request)
        self.server.last_headers = self.headers
        step = self.server.step(request["messages"])
        if isinstance(step, int):
            error = {"message": "as scripted", "type": "scripted"}
            self._send(step, json.dumps({"error": error}))
        else:
            self._send_completion(step, stream=request.get("stream"))

    def _send_completion(self, step, *, stream):
        if isinstance(step, list):
            calls = [_tool_call(index, *call) for index, call in enumerate(step)]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
            choice = {"index": 0, "finish_reason": "tool_calls"}
        else:
            message = {"role": "assistant", "content": step}
            choice = {"index": 0, "finish_reason": "stop"}

        completion = {"id": "mock", "created": 0, "model": "mock", "usage": USAGE}
        if stream:
            completion["object"] = "chat.completion.chunk"
            completion["choices"] = [{**choice, "delta": message}]
            events = f"data: {json.dumps(completion)}\n\ndata: [DONE]\n\n"
            self._send(200, events, "text/event-stream")
        else:
            completion["choices"] = [{**choice, "message": message}]
            self._send(200, json.dumps(completion))

    def _send(self, status, text, content_type="application/json"):
        body = text.encode()
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _tool_call(index, tool, args):
    return {
        "index": index,
        "id": f"call_{uuid.uuid4().hex[:12]}",
        "type": "function",
        "function": {"name": tool, "arguments": json.dumps(args)},
    }
