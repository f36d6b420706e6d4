"""Connects to the broker, and asks the guard about each tool call."""

import json
import os
import sys
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc
from guard import objection

# grpcio-tools compiles the contract as it is imported, and looks for it on sys.path.
sys.path.insert(0, str(Path(__file__).resolve().parent / "proto"))
pb, services = grpc.protos_and_services("hookwire/v1/plugin.proto")

# Without this, grpcio sends a Unix socket's path as the authority, which is invalid.
OPTIONS = [("grpc.default_authority", "localhost")]


def answer(delivery: Any) -> Any:
    """Returns the one reply that every delivery must get."""
    event = delivery.event
    reply = pb.Reply(delivery_id=delivery.id, outcome=pb.OUTCOME_ALLOW)
    if event.hook != "pre_tool_call" or not delivery.call.may_block:
        return reply
    try:
        message = objection(event.tool, json.loads(event.payload["args"]))
        if message:
            reply.outcome = pb.OUTCOME_BLOCK
            reply.message = message
    except Exception as error:
        # An error in the guard fails this one call, and not the process.
        reply.outcome = pb.OUTCOME_ERROR
        reply.message = repr(error)
    return reply


def main() -> None:
    # The broker sets these two variables when it launches the plugin.
    address = os.environ.get("HOOKWIRE_ADDRESS")
    if not address:
        sys.exit("list this plugin in hookwire.yaml")
    metadata = [("authorization", f"Bearer {os.environ['HOOKWIRE_TOKEN']}")]

    # gRPC sends whatever is put on this queue. The first frame must be a Hello.
    outbound: SimpleQueue[Any] = SimpleQueue()
    outbound.put(pb.PluginFrame(hello=pb.Hello()))
    with grpc.insecure_channel(address, OPTIONS) as channel:
        stub = services.PluginServiceStub(channel)
        for frame in stub.Attach(iter(outbound.get, None), metadata=metadata):
            if frame.HasField("delivery"):
                outbound.put(pb.PluginFrame(reply=answer(frame.delivery)))


if __name__ == "__main__":
    main()
