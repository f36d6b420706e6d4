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
        path = json.loads(event.payload["args"])["path"]
        if SECRETS.search(path):
            return pb.OUTCOME_BLOCK, "That file holds secrets."
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        return pb.OUTCOME_ERROR, f"cannot read the path: {type(error).__name__}"
    return pb.OUTCOME_ALLOW, ""


def answer(delivery: Any) -> Any:
    outcome, message = judge(delivery.event, delivery.call)
    return pb.Reply(delivery_id=delivery.id, outcome=outcome, message=message)


def main() -> None:
    # gRPC sends whatever is put on this queue. The first frame must be a Hello.
    outbound: SimpleQueue[Any] = SimpleQueue()
    outbound.put(pb.PluginFrame(hello=pb.Hello()))
    metadata = [("authorization", f"Bearer {os.environ['HOOKWIRE_TOKEN']}")]
    # By default grpcio sends a Unix socket's path as the authority, which is invalid.
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(os.environ["HOOKWIRE_ADDRESS"], options) as channel:
        stub = services.PluginServiceStub(channel)
        for frame in stub.Attach(iter(outbound.get, None), metadata=metadata):
            if frame.HasField("delivery"):
                outbound.put(pb.PluginFrame(reply=answer(frame.delivery)))


if __name__ == "__main__":
    main()
