"""Connects to the broker, and puts each call to the guard."""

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

# Without this, grpcio sends a Unix socket's path as the authority, which is not a valid one.
OPTIONS = [("grpc.default_authority", "localhost")]


def answer(delivery: Any) -> Any:
    event, reply = delivery.event, pb.Reply(delivery_id=delivery.id, outcome=pb.OUTCOME_ALLOW)
    if event.hook == "pre_tool_call" and delivery.call.may_block:
        try:
            if message := objection(event.tool, json.loads(event.payload["args"])):
                reply.outcome, reply.message = pb.OUTCOME_BLOCK, message
        except Exception as error:  # It fails this call, and not the process.
            reply.outcome, reply.message = pb.OUTCOME_ERROR, repr(error)
    return reply


def main() -> None:
    address = os.environ.get("HOOKWIRE_ADDRESS") or sys.exit("list this plugin in hookwire.yaml")
    metadata = [("authorization", f"Bearer {os.environ['HOOKWIRE_TOKEN']}")]
    outbound: SimpleQueue[Any] = SimpleQueue()
    outbound.put(pb.PluginFrame(hello=pb.Hello()))
    with grpc.insecure_channel(address, OPTIONS) as channel:
        for frame in services.PluginServiceStub(channel).Attach(iter(outbound.get, None), metadata=metadata):
            if frame.HasField("delivery"):
                outbound.put(pb.PluginFrame(reply=answer(frame.delivery)))


if __name__ == "__main__":
    main()
