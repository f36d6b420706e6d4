"""A plugin whose `config` says how to answer, by the words in the judged value.

| Key        | If the value contains the word, the plugin |
|------------|--------------------------------------------|
| `crash_on` | exits                                      |
| `block`    | blocks                                     |
| `ask`      | asks                                       |
| `swap`     | replaces the word, by this mapping         |

On `pre_llm_call` the plugin adds the text under `context`. Every call is recorded where
`Broker.lines` reads.
"""

import json
import os

import hookwire

plugin = hookwire.Plugin()
# The judged value is the first of these fields that a payload has.
FIELDS = (
    "request",
    "result",
    "output",
    "response_text",
    "final_response",
    "text",
    "args",
    "options",
    "classification",
)


def record(event):
    if event.data_dir is None:
        return
    call = {
        "hook": event.hook,
        "session_id": event.session_id,
        "payload": event.payload,
    }
    with open(event.data_dir / "events.jsonl", "a") as calls:
        print(json.dumps(call), file=calls)


def judged_json(event):
    for field in FIELDS:
        if field in event.raw:
            return event.raw[field].decode()
    return ""


@plugin.decide("*")
def decide(event):
    config = event.config
    record(event)
    if event.hook == "pre_llm_call":
        return hookwire.add_context(config["context"])

    text = judged_json(event)
    if "crash_on" in config and config["crash_on"] in text:
        os._exit(1)
    if "block" in config and config["block"] in text:
        return hookwire.block(f"Not in {event.profile}.")
    if "ask" in config and config["ask"] in text:
        return hookwire.ask("Really?")
    for old, new in config.get("swap", {}).items():
        if old in text:
            return hookwire.replace(json.loads(text.replace(old, new)))
    return None


plugin.run()
