"""`ctx.llm`, which has Hermes's process ask the model, with the profile's keys."""

import asyncio
import base64
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hookwire_host._arguments import instantiate

LLM_MODULE = "agent.plugin_llm"

CallBack = Callable[[str, Mapping[str, Any]], Any]


class Llm:
    """Has the methods of Hermes's `PluginLlm`, whose trust settings still apply."""

    def __init__(self, call_back: CallBack) -> None:
        self._call_back = call_back

    def complete(self, messages: Sequence[object], **options: Any) -> object:
        return self._ask("PluginLlmCompleteResult", {"messages": messages, **options})

    def complete_structured(
        self, *, instructions: str, input: Sequence[Any], **options: Any
    ) -> object:
        blocks = [_as_json(block) for block in input]
        request = {"instructions": instructions, "input": blocks, **options}
        return self._ask("PluginLlmStructuredResult", request)

    async def acomplete(self, messages: Sequence[object], **options: Any) -> object:
        return await asyncio.to_thread(self.complete, messages, **options)

    async def acomplete_structured(self, **request: Any) -> object:
        return await asyncio.to_thread(self.complete_structured, **request)

    def _ask(self, result_class: str, request: Mapping[str, Any]) -> object:
        result = self._call_back("llm", request)
        result["usage"] = instantiate(LLM_MODULE, "PluginLlmUsage", result["usage"])
        return instantiate(LLM_MODULE, result_class, result)


def _as_json(block: Any) -> dict[str, Any]:
    """Returns a block of input as a dict, with an image's bytes as a URL."""
    fields = dict(block) if isinstance(block, Mapping) else dataclasses.asdict(block)
    data = fields.pop("data", None)
    if data and not fields.get("url"):
        media_type = fields.get("mime_type") or "image/png"
        fields["url"] = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return fields
