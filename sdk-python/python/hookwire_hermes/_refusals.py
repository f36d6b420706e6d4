"""Makes the answer that the user gets in place of a model request that was blocked.

Hermes has no veto on a model request. So the bridge skips the request in
`llm_execution` middleware, and returns a response that holds the guard's message. The
turn then ends as if the model had said so, with no retry and no other model.
"""

from types import SimpleNamespace


def response(message: str, api_mode: object, model: object) -> object:
    """Returns a response in the form that Hermes expects of this kind of API."""
    common = {"id": "hookwire-refusal", "model": model, "usage": None}
    if api_mode == "anthropic_messages":
        text = SimpleNamespace(type="text", text=message)
        return SimpleNamespace(content=[text], stop_reason="end_turn", **common)

    if api_mode == "codex_responses":
        text = SimpleNamespace(type="output_text", text=message)
        item = SimpleNamespace(
            type="message", role="assistant", status="completed", content=[text]
        )
        return SimpleNamespace(
            output=[item], output_text=message, status="completed", **common
        )

    reply = SimpleNamespace(role="assistant", content=message, tool_calls=None)
    choice = SimpleNamespace(index=0, message=reply, finish_reason="stop")
    return SimpleNamespace(choices=[choice], **common)
