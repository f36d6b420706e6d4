// A plugin's handlers, and the choice of the one for each event. The lanes and the harness both
// run handlers only through this class.

import { allow, Answer } from "./answer.js";
import { describe, log } from "./errors.js";
import type { Envelope, Gap } from "./event.js";
import type { InvocationKind } from "./generated/hookwire/v1/event_pb.js";
import type { Reply } from "./generated/hookwire/v1/plugin_pb.js";
import { typeOf } from "./json.js";
import type { Profile } from "./profile.js";
import { answerReply } from "./reply.js";

export type EventHandler = (event: Envelope) => unknown;

export interface Invocation {
  readonly kind: InvocationKind;
  readonly name: string;
}

export interface LifecycleHandlers {
  onGap?: (gap: Gap) => unknown;
  onProfile?: (profile: Profile) => unknown;
  onProfileRemoved?: (profile: Profile) => unknown;
  onDrain?: () => unknown;
}

export function invocationKey({ kind, name }: Invocation): string {
  return `${kind} ${name}`;
}

export class Handlers {
  readonly deciders = new Map<string, EventHandler>();
  readonly observers = new Map<string, EventHandler>();
  /** By {@link invocationKey}. Each returns its result as the value of an answer. */
  readonly invokers = new Map<string, EventHandler>();
  readonly lifecycle: LifecycleHandlers = {};

  /** Runs the handler of a call, and rejects if the call has failed. */
  async call(event: Envelope, invocation?: Invocation): Promise<Reply> {
    const handler = invocation ? this.#invoker(invocation) : this.#decider(event.hook);
    const returned = await handler(event);
    const answer = returned === undefined ? allow() : returned;
    // A guard that returns `false` may well mean to block, so nothing else passes for an allow.
    if (!(answer instanceof Answer)) {
      throw new Error(
        `its handler returned ${typeOf(answer)}; return nothing, or an answer such as block(…)`,
      );
    }
    return answerReply(answer, () => event.raw[invocation ? "args" : (event.call?.field ?? "")]);
  }

  async observe(event: Envelope): Promise<void> {
    // A plugin that tracks a closing hook gets the synthetic closes as observed events.
    const handlerOf = (hook: string) =>
      this.observers.get(hook) ?? (event.synthetic ? this.deciders.get(hook) : undefined);
    await (handlerOf(event.hook) ?? handlerOf("*"))?.(event);
  }

  async gap(gap: Gap): Promise<void> {
    await (this.lifecycle.onGap ?? logGap)(gap);
  }

  async drain(): Promise<void> {
    await this.lifecycle.onDrain?.();
  }

  /** What the handler throws is the profile's problem, until the handler next succeeds. */
  addProfile(profile: Profile): void {
    const refuse = (error: unknown) => profile.reportRefusal(describe(error));
    const hasReturned = runUnawaited(() => this.lifecycle.onProfile?.(profile), refuse);
    if (hasReturned) profile.reportRefusal(undefined);
  }

  removeProfile(profile: Profile): void {
    runUnawaited(
      () => this.lifecycle.onProfileRemoved?.(profile),
      (error) => log(`failed to remove profile ${profile.name}: ${describe(error)}`),
    );
  }

  #decider(hook: string): EventHandler {
    const handler = this.deciders.get(hook) ?? this.deciders.get("*");
    if (!handler) throw new Error(`it has no handler that decides \`${hook}\``);
    return handler;
  }

  #invoker(invocation: Invocation): EventHandler {
    const handler = this.invokers.get(invocationKey(invocation));
    if (!handler) throw new Error(`it does not provide \`${invocation.name}\``);
    return handler;
  }
}

/**
 * Runs a profile's handler without waiting for its promise, since other profiles' calls would wait
 * too. Returns false if the handler has thrown at once.
 */
function runUnawaited(handler: () => unknown, onError: (error: unknown) => void): boolean {
  try {
    Promise.resolve(handler()).catch(onError);
    return true;
  } catch (error) {
    onError(error);
    return false;
  }
}

function logGap({ count, profile, reason }: Gap): void {
  log(`missed ${count ?? "an unknown number of"} events of profile ${profile}: ${reason}`);
}
