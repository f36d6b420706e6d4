// Unit tests for a plugin, with no broker. This module is imported as "hookwire/testing".

import { randomUUID } from "node:crypto";

import { create } from "@bufbuild/protobuf";

import type { ShadowRule, Verdict } from "./answer.js";
import { type Caller, DeliveredEvent, shadowRuleOf, type Surroundings } from "./delivered.js";
import { HostError, messageOf, Retry } from "./errors.js";
import type { HookName, Source } from "./event.js";
import { POWERS } from "./generated/catalogue.js";
import { EventSchema, InvocationKind } from "./generated/hookwire/v1/event_pb.js";
import { Outcome, type Reply } from "./generated/hookwire/v1/plugin_pb.js";
import { Holds, type Settlement, settlementOf } from "./hold.js";
import { isObject, type Json, type JsonObject, parseJson, writeJson } from "./json.js";
import { callWith, checkSize, judge, type Powers } from "./judge.js";
import type { Plugin } from "./plugin.js";
import { HEALTHY, Profile } from "./profile.js";

export interface HarnessOptions {
  /** The profile of every event. The default is `"default"`. */
  profile?: string;
  /** The plugin's `config`. */
  config?: object;
  /** The plugin's data folder, which is absent by default. */
  dataDir?: string;
  /** Stands in for the host: gets each callback's kind and arguments, and returns its result. */
  host?: (kind: string, args: JsonObject) => unknown;
}

/** What an event has besides its payload. The ids and the tool are taken from the payload. */
export interface EventOptions {
  source?: Partial<Source>;
  synthetic?: boolean;
  callbackDepth?: number;
  /** The event's signal, with which a test can cancel the handler. */
  signal?: AbortSignal;
  /** Fields to add to the payload as exactly this JSON text, such as `{ args: '{"n": 3.0}' }`. */
  raw?: Record<string, string>;
}

export interface CallOptions extends EventOptions {
  dryRun?: boolean;
  explain?: boolean;
}

/** An answer that the broker would accept. */
export interface Decided {
  readonly verdict: Verdict;
  readonly message: string;
  /** The replacement, if there is one. */
  readonly value: Json | undefined;
  /** The replacement's JSON text. */
  readonly rawValue: string | undefined;
  readonly context: string | undefined;
  readonly rule: string;
  readonly shadowRules: ShadowRule[];
  readonly facts: JsonObject;
}

const KINDS = {
  tool: InvocationKind.TOOL,
  command: InvocationKind.COMMAND,
  subcommand: InvocationKind.SUBCOMMAND,
};

/** Calls a plugin's handlers as a broker would, and holds their answers to the broker's rules. */
export class Harness {
  readonly #plugin: Plugin;
  readonly #settings: Profile;
  readonly #host: HarnessOptions["host"];
  #report = HEALTHY;

  constructor(plugin: Plugin, options: HarnessOptions = {}) {
    const { profile = "default", config = {}, dataDir = "", host } = options;
    this.#plugin = plugin;
    this.#host = host;
    this.#settings = new Profile(profile, writeJson(config), dataDir, (_, change) => {
      this.#report = { ...this.#report, ...change };
    });
  }

  /** The problem that the plugin is reporting, if any. */
  get problem(): string | undefined {
    return this.#report.problem || this.#report.refusal || undefined;
  }

  /** The warning that the plugin is reporting, if any. */
  get warning(): string | undefined {
    return this.#report.warning || undefined;
  }

  /** Whether the plugin reports that it is busy. */
  get busy(): boolean {
    return this.#report.busy;
  }

  /** Tells the plugin of its profile, as a broker does first. */
  welcome(): void {
    this.#plugin.handlers.addProfile(this.#settings);
  }

  /** Makes a call with every power that `hook` has. Rejects if the broker would count a failure. */
  async decide(hook: HookName, payload: object, options: CallOptions = {}): Promise<Decided> {
    const powers = powersOf(hook);
    const { dryRun = false, explain = false } = options;
    const call = { ...callWith(powers), dryRun, explain };
    const event = this.#event(hook, payload, options, { call });
    const reply = await this.#plugin.handlers.call(event);
    judge(reply, powers, event.raw[call.field]);
    return decidedOf(reply);
  }

  /** Delivers an observed event. Rejects with what the handler throws, such as a `Retry`. */
  async observe(hook: HookName, payload: object, options: EventOptions = {}): Promise<void> {
    // A misspelt hook must fail the test, even though no handler would see it.
    powersOf(hook);
    const holds = new Holds();
    await this.#plugin.handlers.observe(this.#event(hook, payload, options, { holds }));
    holds.afterHandler("acknowledged");
  }

  /** Delivers an observed event, and waits for its holds too. Rejects unless it is acknowledged. */
  async observeHeld(hook: HookName, payload: object, options: EventOptions = {}): Promise<void> {
    powersOf(hook);
    const holds = new Holds();
    const returned = await this.#plugin.handlers
      .observe(this.#event(hook, payload, options, { holds }))
      .then(() => "acknowledged" as const, settlementOf);
    const settlement =
      holds.afterHandler(returned) ??
      (await new Promise<Settlement>((resolve) => holds.onRelease(resolve)));
    if (settlement instanceof Retry) throw settlement;
    if (settlement !== "acknowledged") throw new Error(settlement.failure);
  }

  /** Delivers a gap. Rejects with what the handler throws. */
  async gap(reason: string, count?: number): Promise<void> {
    const settings = this.#settings;
    const { signal } = new AbortController();
    const gap = { id: randomUUID(), profile: settings.name, reason, count, settings, signal };
    await this.#plugin.handlers.gap(gap);
  }

  /** Runs the plugin's drain handler. */
  async drain(): Promise<void> {
    await this.#plugin.handlers.drain();
  }

  /**
   * Runs one of the plugin's tools or commands, and returns its result. `payload` has `args` for a
   * tool, `text` for a command, and `argv` for a subcommand.
   */
  async invoke(
    kind: "tool" | "command" | "subcommand",
    name: string,
    payload: object,
    options: EventOptions = {},
  ): Promise<Json> {
    const event = this.#event("", payload, options, { call: callWith({}) });
    const reply = await this.#plugin.handlers.call(event, { kind: KINDS[kind], name });
    checkSize(reply);
    return decidedOf(reply).value ?? null;
  }

  #event(
    hook: string,
    payload: object,
    { source, synthetic, callbackDepth, signal, raw }: EventOptions,
    role: Pick<Surroundings, "call" | "holds">,
  ): DeliveredEvent {
    if (!isObject(payload)) throw new Error("the payload must be an object");
    const fields = Object.entries(payload)
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => [name, writeJson(value)] as const)
      .concat(Object.entries(raw ?? {}));
    const idIn = (field: string) => (typeof payload[field] === "string" ? payload[field] : "");
    const event = create(EventSchema, {
      id: randomUUID(),
      hook,
      profile: this.#settings.name,
      sessionId: idIn("session_id"),
      turnId: idIn("turn_id"),
      callId: idIn("tool_call_id"),
      parentSessionId: idIn("parent_session_id"),
      tool: idIn("tool_name"),
      timeUnixNano: BigInt(Date.now()) * 1_000_000n,
      payload: Object.fromEntries(fields.map(([name, text]) => [name, Buffer.from(text)])),
      source,
      synthetic,
      callbackDepth,
    });
    const cancellation = signal ? { signal } : new AbortController();
    const surroundings = { settings: this.#settings, caller: this.#caller, cancellation, ...role };
    return new DeliveredEvent(event, surroundings);
  }

  readonly #caller: Caller = async ({ kind, json }, signal) => {
    signal.throwIfAborted();
    if (!this.#host) {
      throw new HostError("The harness has no host. Give it the option `host`.", "not_granted");
    }
    try {
      return writeJson((await this.#host(kind, JSON.parse(json))) ?? null);
    } catch (error) {
      throw error instanceof HostError ? error : new HostError(messageOf(error), "error");
    }
  };
}

function powersOf(hook: string): Powers {
  const powers = Object.hasOwn(POWERS, hook) ? POWERS[hook] : undefined;
  if (!powers) throw new Error(`the catalogue has no hook \`${hook}\`; check its spelling`);
  return powers;
}

function decidedOf(reply: Reply): Decided {
  const rawValue = reply.value && Buffer.from(reply.value).toString();
  const facts = Object.entries(reply.facts).map(([name, text]) => [name, JSON.parse(text)]);
  const stopped = reply.outcome === Outcome.ASK ? "ask" : "block";
  return {
    verdict: reply.outcome === Outcome.ALLOW ? "allow" : stopped,
    message: reply.message,
    value: rawValue === undefined ? undefined : parseJson(rawValue, "its value"),
    rawValue,
    context: reply.context,
    rule: reply.rule,
    shadowRules: reply.shadowRules.map(shadowRuleOf),
    facts: Object.fromEntries(facts),
  };
}
