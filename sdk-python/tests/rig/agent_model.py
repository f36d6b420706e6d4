"""A scripted model on loopback, for Claude Code, Codex and Gemini CLI.

A step is a (tool, arguments) to call, an HTTP status to fail with, `None` for a final
answer, or a function that returns one of these. Every response uses the same tokens.
"""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig.model import FINAL_ANSWER

FRESH_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 70, 30, 20
PROMPT_TOKENS = FRESH_TOKENS + CACHED_TOKENS


class AgentModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps = []
        # The text of each request that has taken a step.
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        """Prints nothing, because tests kill a host in the middle of a request."""

    def take_step(self, request):
        self.requests.append(json.dumps(request))
        if not self.steps:
            return None
        # A host retries a failed request, which is to fail again.
        step = self.steps[0] if isinstance(self.steps[0], int) else self.steps.pop(0)
        return step() if callable(step) else step


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method = self.path.partition("?")[0].replace(":", "/").rpartition("/")[2]
        if method not in STREAMS:
            self._send(404, "{}", "application/json")
            return
        # A request without tools is a host's own business, such as a session's title.
        step = self.server.take_step(request) if request.get("tools") else None
        if isinstance(step, int):
            error = {"type": "invalid_request_error", "message": "as scripted"}
            self._send(step, json.dumps({"error": error}), "application/json")
            return
        lines = []
        for name, data in STREAMS[method](request, step):
            if name:
                lines.append(f"event: {name}")
                data = {"type": name, **data}
            lines += [f"data: {json.dumps(data)}", ""]
        self._send(200, "\n".join(lines) + "\n", "text/event-stream")

    def _send(self, status, text, content_type):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _anthropic(request, call):
    usage = {"input_tokens": FRESH_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
    message = {"id": _new_id("msg"), "role": "assistant", "model": request["model"]}
    message |= {"type": "message", "content": [], "usage": usage}
    yield "message_start", {"message": message}
    if call:
        start = {"type": "tool_use", "id": _new_id("toolu"), "name": call[0]}
        start["input"] = {}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        start = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": FINAL_ANSWER}
    yield "content_block_start", {"index": 0, "content_block": start}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    ending = {"stop_reason": "tool_use" if call else "end_turn"}
    yield "message_delta", {"delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield "message_stop", {}


def _openai(_request, call):
    if not call:
        content = [{"type": "output_text", "text": FINAL_ANSWER}]
        item = {"type": "message", "role": "assistant", "content": content}
    elif isinstance(call[1], str):
        item = {"type": "custom_tool_call", "input": call[1]}
    else:
        item = {"type": "function_call", "arguments": json.dumps(call[1])}
    if call:
        item |= {"name": call[0], "call_id": _new_id("call")}
    usage = {
        "input_tokens": PROMPT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": PROMPT_TOKENS + OUTPUT_TOKENS,
    }
    response_id = _new_id("resp")
    yield "response.created", {"response": {"id": response_id}}
    yield "response.output_item.done", {"item": item}
    yield "response.completed", {"response": {"id": response_id, "usage": usage}}


def _gemini(_request, call):
    """An answer comes in two pieces, each of which is an event for a hook."""

    def piece(part, output_tokens, **ending):
        candidate = {"content": {"role": "model", "parts": [part]}, **ending}
        usage = {
            "promptTokenCount": PROMPT_TOKENS,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": output_tokens,
            "totalTokenCount": PROMPT_TOKENS + output_tokens,
        }
        return None, {"candidates": [candidate], "usageMetadata": usage}

    if call:
        last = {"functionCall": {"name": call[0], "args": call[1]}}
    else:
        yield piece({"text": FINAL_ANSWER[:3]}, 1)
        last = {"text": FINAL_ANSWER[3:]}
    yield piece(last, OUTPUT_TOKENS, finishReason="STOP")


# The stream of each API, by the last word of its path.
STREAMS = {
    "messages": _anthropic,
    "responses": _openai,
    "streamGenerateContent": _gemini,
}
