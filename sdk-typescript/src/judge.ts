// Which replies are legal, by the rules that the broker has in proto/src/reply.rs.

import type { Call } from "./event.js";
import { Outcome, type Reply } from "./generated/hookwire/v1/plugin_pb.js";
import { typeOf } from "./json.js";
import { overLimit, replyFrame } from "./reply.js";
import { MAX_FRAME_BYTES, replyLimit } from "./wire.js";

/** What the catalogue lets a plugin do on one hook. */
export interface Powers {
  readonly veto?: readonly ("block" | "ask")[];
  readonly transform?: "object" | "text" | "context";
  /** The field that is judged or transformed. */
  readonly field?: string;
}

/** Returns a call that has all of a hook's powers. */
export function callWith({ veto = [], transform, field = "" }: Powers): Call {
  return {
    mayBlock: veto.includes("block"),
    mayAsk: veto.includes("ask"),
    mayTransform: transform === "object" || transform === "text",
    mayAddContext: transform === "context",
    field,
    timeLeftMs: 1000,
    dryRun: false,
    explain: false,
  };
}

/** Throws if the broker would refuse `reply`. `current` is the JSON text of the hook's field. */
export function judge(reply: Reply, powers: Powers, current = "null"): void {
  checkSize(reply);
  const call = callWith(powers);
  if (reply.outcome === Outcome.ASK && !call.mayAsk) throw missingPower("ask");
  if (reply.outcome === Outcome.BLOCK && !call.mayBlock) throw missingPower("block");
  if (reply.context && !call.mayAddContext) throw missingPower("add context");
  if (!reply.value) return;
  if (!call.mayTransform) throw missingPower("change the value");

  // The SDK wrote the value, so its syntax, keys and depth are right, and only its type is in
  // doubt. A field that is absent or null has the type that the catalogue gives it.
  const wanted = typeOf(JSON.parse(current) ?? (powers.transform === "object" ? {} : ""));
  const actual = typeOf(JSON.parse(Buffer.from(reply.value).toString()));
  if (actual !== wanted) throw new Error(`its value is ${actual}, not ${wanted}`);
}

/** Throws if no broker could take a reply of this size. */
export function checkSize(reply: Reply): void {
  const limit = replyLimit(MAX_FRAME_BYTES);
  if (replyFrame(0n, reply).length > limit) throw new Error(overLimit(limit));
}

function missingPower(power: string): Error {
  return new Error(`it may not ${power} here`);
}
