// An event as a handler sees it: the envelope, and a typed member for each field of the catalogue.

import type { ShadowRule, Verdict } from "./answer.js";
import type { Call, Decision, Envelope, Source } from "./event.js";
import { MEMBERS } from "./generated/catalogue.js";
import * as wire from "./generated/hookwire/v1/event_pb.js";
import { type Hold, type HoldOptions, Holds } from "./hold.js";
import { Host } from "./host.js";
import { type Json, parseJson } from "./json.js";
import { decodeField, lazily, type Members, typed } from "./payload.js";
import type { Profile } from "./profile.js";

/** The way in which a plugin's callbacks travel. The arguments and the result are JSON text. */
export type Caller = (
  callback: { kind: string; event: wire.Event; json: string },
  signal: AbortSignal,
) => Promise<string>;

/** What an event gets from the lane on which it came. */
export interface Surroundings {
  readonly settings: Profile;
  readonly caller: Caller;
  /** Making a signal is slow, so this is read only if the handler asks for it. */
  readonly cancellation: { readonly signal: AbortSignal };
  readonly call?: Call;
  readonly holds?: Holds;
}

const INVOCATION_MEMBERS: Members = { argv: ["argv", "texts"] };

export class DeliveredEvent implements Envelope {
  readonly id: string;
  readonly hook: string;
  readonly profile: string;
  readonly sessionId: string;
  readonly turnId: string;
  readonly callId: string;
  readonly parentSessionId: string;
  readonly tool: string;
  readonly timeUnixNano: bigint;
  readonly source: Source;
  readonly omittedFields: readonly string[];
  readonly synthetic: boolean;
  readonly closeReason: string;
  readonly late: boolean;
  readonly decision: Decision | undefined;
  readonly callbackDepth: number;
  readonly call: Call | undefined;
  readonly settings: Profile;

  readonly #event: wire.Event;
  readonly #surroundings: Surroundings;
  #raw: Envelope["raw"] | undefined;
  #payload: Envelope["payload"] | undefined;
  #members: Map<string, Json> | undefined;

  // A field has one type on whichever hook it appears, so one class serves all hooks.
  static {
    for (const [member, [field, type]] of Object.entries({ ...MEMBERS, ...INVOCATION_MEMBERS })) {
      Object.defineProperty(this.prototype, member, {
        get(this: DeliveredEvent) {
          return this.#member(field, type);
        },
      });
    }
  }

  constructor(event: wire.Event, surroundings: Surroundings) {
    const { id = "", cwd = "", labels = {} } = event.source ?? {};
    this.id = event.id;
    this.hook = event.hook;
    this.profile = event.profile;
    this.sessionId = event.sessionId;
    this.turnId = event.turnId;
    this.callId = event.callId;
    this.parentSessionId = event.parentSessionId;
    this.tool = event.tool;
    this.timeUnixNano = event.timeUnixNano;
    this.source = { id, cwd, labels };
    this.omittedFields = event.omittedFields;
    this.synthetic = event.synthetic;
    this.closeReason = event.closeReason;
    this.late = event.late;
    this.decision = event.decision && decisionOf(event.decision);
    this.callbackDepth = event.callbackDepth;
    this.call = surroundings.call;
    this.settings = surroundings.settings;
    this.#event = event;
    this.#surroundings = surroundings;
  }

  get raw(): Envelope["raw"] {
    return (this.#raw ??= lazily(this.#event.payload, decodeField));
  }

  get payload(): Envelope["payload"] {
    return (this.#payload ??= lazily(this.#event.payload, (bytes, field) =>
      parseJson(decodeField(bytes, field), `the event's \`${field}\``),
    ));
  }

  get signal(): AbortSignal {
    return this.#surroundings.cancellation.signal;
  }

  get host(): Host {
    const event = { ...this.#event, payload: {}, decision: undefined };
    return new Host(
      (kind, json, signal = this.signal) =>
        this.#surroundings.caller({ kind, event, json }, signal),
      () => this.raw.args,
    );
  }

  hold(options?: HoldOptions): Hold {
    return (this.#surroundings.holds ?? new Holds()).add(options);
  }

  /** A member is kept, so that a handler can change `event.args` in place and then return it. */
  #member(field: string, type: string): Json | undefined {
    this.#members ??= new Map();
    if (!this.#members.has(field)) {
      this.#members.set(field, typed(this.payload[field], field, type));
    }
    return this.#members.get(field);
  }
}

const VERDICTS = new Map<wire.Verdict, Verdict>([
  [wire.Verdict.ALLOW, "allow"],
  [wire.Verdict.ASK, "ask"],
  [wire.Verdict.BLOCK, "block"],
]);

export function shadowRuleOf({ rule, verdict }: wire.ShadowRule): ShadowRule {
  return { rule, verdict: VERDICTS.get(verdict) };
}

function decisionOf(decision: wire.Decision): Decision {
  return {
    verdict: VERDICTS.get(decision.verdict),
    message: decision.message,
    cause: decision.cause,
    context: decision.context,
    decidedBy: decision.decidedBy,
    rule: decision.rule,
    original: decision.original && Buffer.from(decision.original).toString(),
    steps: decision.steps.map((step) => ({
      plugin: step.plugin,
      verdict: VERDICTS.get(step.verdict),
      changed: step.changed,
      failure: step.failure,
      durationMicros: Number(step.durationMicros),
      bypassed: step.bypassed,
      rule: step.rule,
      shadowRules: step.shadowRules.map(shadowRuleOf),
    })),
  };
}
