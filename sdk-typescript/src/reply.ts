// The replies that answers and settlements become.

import { create, toBinary } from "@bufbuild/protobuf";

import type { Answer } from "./answer.js";
import { Retry } from "./errors.js";
import { Verdict } from "./generated/hookwire/v1/event_pb.js";
import {
  Outcome,
  PluginFrameSchema,
  type Reply,
  ReplySchema,
} from "./generated/hookwire/v1/plugin_pb.js";
import type { Settlement } from "./hold.js";
import { writeJson } from "./json.js";
import { cut, MAX_UINT32 } from "./wire.js";

const OUTCOMES = { allow: Outcome.ALLOW, ask: Outcome.ASK, block: Outcome.BLOCK };
const VERDICTS = { allow: Verdict.ALLOW, ask: Verdict.ASK, block: Verdict.BLOCK };

/** `original` returns the JSON text that a replacement would stand for. */
export function answerReply(answer: Answer, original: () => string | undefined): Reply {
  const { verdict, message = "", replacement, rule } = answer.parts;
  const { context = [], shadowRules = [], facts = {} } = answer.parts;
  return create(ReplySchema, {
    outcome: OUTCOMES[verdict],
    message: cut(message),
    value: replacement && Buffer.from(writeJson(replacement.value, original())),
    context: context.length > 0 ? context.join("\n\n") : undefined,
    contextPieces: context.length > 1 ? context.map((piece) => Buffer.byteLength(piece)) : [],
    rule,
    shadowRules: shadowRules.map((shadow) => ({
      rule: shadow.rule,
      verdict: shadow.verdict ? VERDICTS[shadow.verdict] : Verdict.UNSPECIFIED,
    })),
    facts: Object.fromEntries(Object.entries(facts).map(([name, fact]) => [name, factText(fact)])),
  });
}

function factText(fact: unknown): string {
  const text = writeJson(fact ?? null);
  const start = cut(text);
  return start === text ? text : JSON.stringify(start);
}

export function errorReply(message: string): Reply {
  return create(ReplySchema, { outcome: Outcome.ERROR, message: cut(message) });
}

/** The reply to an observed event or a gap. */
export function settlementReply(settlement: Settlement): Reply {
  if (settlement === "acknowledged") return create(ReplySchema, { outcome: Outcome.ALLOW });
  if (!(settlement instanceof Retry)) return errorReply(settlement.failure);

  const { message, afterMs } = settlement;
  // On the wire, zero means that no delay was asked for.
  const delay = afterMs === undefined ? 0 : Math.min(Math.max(Math.ceil(afterMs), 1), MAX_UINT32);
  return create(ReplySchema, {
    outcome: Outcome.RETRY,
    message: cut(message),
    retryAfterMs: delay,
  });
}

/** Encodes the frame with which `reply` answers a delivery. */
export function replyFrame(deliveryId: bigint, reply: Reply): Uint8Array {
  const frame = { case: "reply", value: { ...reply, deliveryId } } as const;
  return toBinary(PluginFrameSchema, create(PluginFrameSchema, { frame }));
}

/** Why a reply was not sent. A larger frame would end the stream, and fail every other call too. */
export function overLimit(limit: number): string {
  return `its reply is over the broker's limit of ${limit} bytes`;
}
