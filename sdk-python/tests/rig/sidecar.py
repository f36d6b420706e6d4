"""A plugin that does what its `config` says to each value that holds one of its words."""

import json
import os

import hookwire

plugin = hookwire.Plugin()
FIELDS = ("request", "result", "output", "response_text", "final_response", "text", "args", "options", "classification")


@plugin.decide("*")
def decide(event):
    config = event.config
    with open(event.data_dir / "events.jsonl", "a") as calls:
        print(json.dumps({"hook": event.hook, "session_id": event.session_id, "payload": event.payload}), file=calls)
    if event.hook == "pre_llm_call":
        return hookwire.add_context(config["context"])
    text = next((event.raw[field].decode() for field in FIELDS if field in event.raw), "")
    if config.get("crash_on", "\0") in text:
        os._exit(1)
    if config.get("block", "\0") in text:
        return hookwire.block(f"Not in {event.profile}.")
    if config.get("ask", "\0") in text:
        return hookwire.ask("Really?")
    for old, new in config.get("swap", {}).items():
        if old in text:
            return hookwire.replace(json.loads(text.replace(old, new)))
    return None


plugin.run()
