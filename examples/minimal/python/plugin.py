"""A guard that keeps the file tools away from files that hold secrets."""

import json
import os
import re
import sys
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc

# grpcio-tools compiles the contract as it is imported, and looks for it on sys.path.
sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "proto"))
pb, services = grpc.protos_and_services("hookwire/v1/plugin.proto")

FILE_TOOLS = {"read_file", "write_file"}
SECRETS = re.compile(r"(^|/)(\.env|\.netrc|\.ssh|\.aws)(/|$)|\.(pem|key)$")


def judge(event: Any, call: Any) -> tuple[int, str]:
    if not call.may_block or event.tool not in FILE_TOOLS:
        return pb.OUTCOME_ALLOW, ""
    try:
        is_secret = SECRETS.search(json.loads(event.payload["args"])["path"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        return pb.OUTCOME_ERROR, f"cannot read the path: {type(error).__name__}"
    return (pb.OUTCOME_BLOCK, "That file holds secrets.") if is_secret else (pb.OUTCOME_ALLOW, "")


def main() -> None:
    outbound: SimpleQueue[Any] = SimpleQueue()
    outbound.put(pb.PluginFrame(hello=pb.Hello()))
    metadata = [("authorization", f"Bearer {os.environ['HOOKWIRE_TOKEN']}")]
    # Without this, grpcio sends a Unix socket's path as the authority, which is not a valid one.
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(os.environ["HOOKWIRE_ADDRESS"], options) as channel:
        for frame in services.PluginServiceStub(channel).Attach(iter(outbound.get, None), metadata=metadata):
            if frame.HasField("delivery"):
                outcome, message = judge(frame.delivery.event, frame.delivery.call)
                reply = pb.Reply(delivery_id=frame.delivery.id, outcome=outcome, message=message)
                outbound.put(pb.PluginFrame(reply=reply))


if __name__ == "__main__":
    main()
