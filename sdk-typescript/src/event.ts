// The types of what a handler is given. `delivered.ts` implements them.

import type { ShadowRule, Verdict } from "./answer.js";
import type { AnyEvent, Hooks } from "./generated/hooks.js";
import type { Hold, HoldOptions } from "./hold.js";
import type { Host } from "./host.js";
import type { Json, JsonObject } from "./json.js";
import type { Profile } from "./profile.js";

/** A hook of the catalogue, or one that the operator or a later version has added. */
export type HookName = keyof Hooks | (string & {});

/** The type of a hook's events. */
export type EventOf<Hook extends string> = Hook extends keyof Hooks ? Hooks[Hook] : AnyEvent;

/** What every event has besides the fields of its hook. Any of the ids may be empty. */
export interface Envelope {
  /** The same each time this event is delivered. */
  readonly id: string;
  readonly hook: string;
  readonly profile: string;
  /** Session ids collide across profiles, so key your state by both. */
  readonly sessionId: string;
  readonly turnId: string;
  /** The tool call's id. */
  readonly callId: string;
  /** For a subagent, the session that started it. */
  readonly parentSessionId: string;
  /** The tool's name, on hooks that have one. */
  readonly tool: string;
  /** When the hook fired, by the source's clock. */
  readonly timeUnixNano: bigint;
  readonly source: Source;
  /** The fields that were removed to fit a size limit. A call never has any. */
  readonly omittedFields: readonly string[];
  /** Whether the broker made this event, because the host left a turn or a session open. */
  readonly synthetic: boolean;
  /** Why a synthetic event was made, as a reason code such as `"idle"`. */
  readonly closeReason: string;
  /** Whether the event came after its turn was closed. */
  readonly late: boolean;
  /** On an observed event that somebody decided: the outcome that the host applied. */
  readonly decision: Decision | undefined;
  /** How many callbacks, each within the one before, have led to this event. */
  readonly callbackDepth: number;

  /** Every field, known or not, under the name with which it came. */
  readonly payload: Readonly<Record<string, Json | undefined>>;
  /** The JSON text of every field. */
  readonly raw: Readonly<Record<string, string | undefined>>;

  /** The call's powers and time, if the host is waiting for an answer. */
  readonly call: Call | undefined;
  /** Aborts if the call is cancelled or the stream ends while the handler runs. */
  readonly signal: AbortSignal;
  /** The settings of the event's profile. */
  readonly settings: Profile;
  /** The host that sent the event, for callbacks. The result may outlive the handler. */
  readonly host: Host;

  /**
   * Keeps an observed event unacknowledged after its handler has returned, for work that is
   * finished later, such as a batch. On a call, the hold has no effect.
   */
  hold(options?: HoldOptions): Hold;
}

/** The process that fired an event. */
export interface Source {
  readonly id: string;
  /** The process's working directory. */
  readonly cwd: string;
  readonly labels: Readonly<Record<string, string>>;
}

/** What an answer may do, and by when. A call with no powers is for tracking. */
export interface Call {
  readonly mayBlock: boolean;
  readonly mayAsk: boolean;
  readonly mayTransform: boolean;
  readonly mayAddContext: boolean;
  /** The payload field that is being judged or transformed, such as `"args"`. */
  readonly field: string;
  /** The time that was left when the broker sent the call. */
  readonly timeLeftMs: number;
  /** The event is not real, so do not count it, remember it or act on it. */
  readonly dryRun: boolean;
  /** An operator wants to know why, so add facts to the answer. */
  readonly explain: boolean;
}

/** The answer of all a hook's plugins together. */
export interface Decision {
  /** Absent if the verdict is one that this SDK does not know. */
  readonly verdict: Verdict | undefined;
  readonly message: string;
  /** For a block or an ask: `"policy"` if a plugin chose it, or `"failure"`. */
  readonly cause: string;
  readonly context: string | undefined;
  /** The plugin that gave the verdict, and that plugin's rule. */
  readonly decidedBy: string;
  readonly rule: string;
  readonly steps: readonly Step[];
  /** The JSON text that a transform replaced, for an observer that has `originals`. */
  readonly original: string | undefined;
}

/** One plugin's part in a decision. */
export interface Step {
  readonly plugin: string;
  /** Absent if the plugin failed. */
  readonly verdict: Verdict | undefined;
  /** Whether the plugin replaced the value. */
  readonly changed: boolean;
  /** Why the plugin failed, as a reason code such as `"timeout"`. */
  readonly failure: string;
  readonly durationMicros: number;
  readonly bypassed: boolean;
  readonly rule: string;
  readonly shadowRules: readonly ShadowRule[];
}

/** A notice that stands where observed events are missing. */
export interface Gap {
  readonly id: string;
  readonly profile: string;
  /** A reason code, such as `"queue_full"`. */
  readonly reason: string;
  /** How many events are missing. Absent if that is unknown, and it may then be none. */
  readonly count: number | undefined;
  readonly settings: Profile;
  /** Aborts if the stream ends while the handler runs. */
  readonly signal: AbortSignal;
}

/** A run of one of the plugin's tools. */
export interface ToolEvent extends Envelope {
  /** What the model gave, which nobody has checked against the tool's schema. */
  readonly args: JsonObject;
  readonly taskId: string;
}

/** A run of one of the plugin's slash commands. */
export interface CommandEvent extends Envelope {
  /** What followed the command's name. */
  readonly text: string;
}

/** A run of one of the plugin's subcommands. */
export interface SubcommandEvent extends Envelope {
  /** The words that followed the subcommand's name. */
  readonly argv: string[];
}
