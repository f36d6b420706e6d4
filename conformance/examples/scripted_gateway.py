"""The scripted gateway, on the Python SDK."""

import json
import sys

import hookwire

gateway = hookwire.Gateway()
print("ready", flush=True)
for line in sys.stdin:
    event = json.loads(line)
    decision = gateway.fire(event["hook"], event["profile"], event["payload"])
    answer = {
        "verdict": decision.verdict,
        "cause": decision.cause,
        "value": decision.value,
    }
    print(json.dumps(answer), flush=True)
gateway.close(5)
