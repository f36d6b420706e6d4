"""An OpenAI-style model on loopback that follows scripts.

The last user message names a script, or the kanban task that it is filed under, and the number of assistant messages
after it picks the step. A step is a text to answer, a list of (tool, arguments) to call, an HTTP status to fail with,
or a function that gives one of these.
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts, self.requests = {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Tests kill Hermes in mid-request."""

    def script(self, *steps):
        """Returns the message that plays these steps."""
        name = uuid.uuid4().hex[:8]
        self.scripts[name] = steps
        return f"script:{name}"

    def heard(self, message):
        """The requests of that script, as one text."""
        return json.dumps([it for it in self.requests if message in json.dumps(it["messages"])])

    def results(self, message):
        """What each tool call of that script gave the model, in order."""
        return [it["content"] for it in json.loads(self.heard(message))[-1]["messages"] if it["role"] == "tool"]

    def step(self, messages):
        for index in reversed(range(len(messages))):
            named = messages[index]["role"] == "user" and re.search(
                r"(?:script:|kanban task )(\w+)", json.dumps(messages[index])
            )
            if named:
                taken = sum(message["role"] == "assistant" for message in messages[index:])
                step = [*self.scripts[named[1]][taken:], "All done."][0]
                return step() if callable(step) else step
        return "All done."


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send(200 if self.path.endswith("/models") else 404, json.dumps({"data": [{"id": "mock"}]}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "messages" not in request:
            return self._send(404, "{}")
        self.server.requests.append(request)
        step = self.server.step(request["messages"])
        if isinstance(step, int):
            return self._send(step, json.dumps({"error": {"message": "as scripted", "type": "scripted"}}))
        message = {"role": "assistant", "content": step}
        if isinstance(step, list):
            message = {"role": "assistant", "content": None, "tool_calls": [_call(n, *it) for n, it in enumerate(step)]}
        choice = {"index": 0, "finish_reason": "tool_calls" if isinstance(step, list) else "stop"}
        usage = {
            "prompt_tokens": 100,
            "completion_tokens": 20,
            "total_tokens": 120,
            "prompt_tokens_details": {"cached_tokens": 30},
            "completion_tokens_details": {"reasoning_tokens": 5},
        }
        answer = {"id": "mock", "created": 0, "model": "mock", "usage": usage}
        if not request.get("stream"):
            return self._send(200, json.dumps({**answer, "choices": [{**choice, "message": message}]}))
        chunk = json.dumps({**answer, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]})
        return self._send(200, f"data: {chunk}\n\ndata: [DONE]\n\n", "text/event-stream")

    def _send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def _call(index, tool, args):
    function = {"name": tool, "arguments": json.dumps(args)}
    return {"index": index, "id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}


def terminal(command):
    return [("terminal", {"command": command})]
