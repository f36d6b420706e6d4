// The handlers' side of one stream: frames come in, handlers run, and replies go out.
//
// A lane has no socket, and deals only in encoded frames, so that it can run in any thread. Each
// delivery is answered once, unless it is cancelled or the stream ends first.

import { create, fromBinary } from "@bufbuild/protobuf";

import { DeliveredEvent } from "../delivered.js";
import { describe, log, messageOf } from "../errors.js";
import { type Event, EventSchema } from "../generated/hookwire/v1/event_pb.js";
import {
  type BrokerFrame,
  BrokerFrameSchema,
  type Call,
  type Delivery,
  Lane as LaneKind,
  type Reply,
  type Welcome,
} from "../generated/hookwire/v1/plugin_pb.js";
import { Profile } from "../profile.js";
import { errorReply, overLimit, replyFrame } from "../reply.js";
import { replyLimit } from "../wire.js";
import { eventItem, gapItem } from "./item.js";
import { Observer } from "./observer.js";
import type { Runtime } from "./runtime.js";

/** What a lane tells its stream. Each of these can be sent to another thread. */
export type LaneOutput =
  | { type: "frame"; frame: Uint8Array }
  /** The profiles' handlers have run, so the plugin's health is now known. */
  | { type: "welcomed"; features: string[]; profiles: string[] }
  /** Everything has been answered, and the stream is to be closed. */
  | { type: "drained" }
  /** A frame could not be decoded, so a delivery may have been missed. */
  | { type: "unreadable" };

/** A lane as its stream sees it, in whichever thread it runs. */
export interface LaneHandle {
  /** If this returns a promise, the lane takes no further frame until that has resolved. */
  receive(frame: Uint8Array): Promise<void> | void;
  close(): void;
}

export type OpenLane = (kind: LaneKind, output: (output: LaneOutput) => void) => LaneHandle;

export class Lane implements LaneHandle {
  readonly #runtime: Runtime;
  readonly #carriesObserved: boolean;
  readonly #output: (output: LaneOutput) => void;
  readonly #observer: Observer;
  readonly #profiles = new Map<string, Profile>();
  /** The calls that have been neither answered nor cancelled, by delivery id. */
  readonly #calls = new Map<bigint, AbortController>();
  #replyLimit = replyLimit(0);
  /**
   * After a `Drain`, the lane waits for its last observed event, then for the drain handler, and
   * then for its last call.
   */
  #state: "open" | "last event" | "drain handler" | "last call" | "closed" = "open";

  constructor(runtime: Runtime, kind: LaneKind, output: (output: LaneOutput) => void) {
    this.#runtime = runtime;
    this.#carriesObserved = kind === LaneKind.OBSERVER || kind === LaneKind.UNSPECIFIED;
    this.#output = output;
    this.#observer = new Observer(
      runtime,
      (deliveryId, reply) => this.#send(deliveryId, reply),
      () => this.#advanceDrain(),
    );
  }

  receive(bytes: Uint8Array): void {
    if (this.#state === "closed") return;
    let frame: BrokerFrame["frame"];
    try {
      frame = fromBinary(BrokerFrameSchema, bytes).frame;
    } catch {
      return this.#output({ type: "unreadable" });
    }
    // A frame of any other kind is from a newer broker, and may be ignored.
    switch (frame.case) {
      case "welcome":
        return this.#welcome(frame.value);
      case "delivery":
        return this.#deliver(frame.value);
      case "gap": {
        const { deliveryId, resumes, profile } = frame.value;
        const item = gapItem(frame.value, this.#profile(profile));
        return this.#observer.push(deliveryId, resumes, item);
      }
      case "cancel":
        return this.#cancel(frame.value.deliveryId);
      case "drain":
        if (this.#state === "open") this.#state = "last event";
        return this.#advanceDrain();
    }
  }

  close(): void {
    this.#state = "closed";
    this.#observer.close();
    for (const cancellation of this.#calls.values()) cancellation.abort();
    this.#calls.clear();
  }

  #welcome({ features, profiles, maxFrameBytes }: Welcome): void {
    const { handlers, reporter } = this.#runtime;
    this.#observer.features = new Set(features);
    this.#replyLimit = replyLimit(maxFrameBytes);
    for (const [name, profile] of this.#profiles) {
      if (Object.hasOwn(profiles, name)) continue;
      this.#profiles.delete(name);
      handlers.removeProfile(profile);
    }
    for (const [name, { config, dataDir }] of Object.entries(profiles)) {
      const configText = Buffer.from(config).toString();
      if (this.#profiles.get(name)?.hasSettings(configText, dataDir)) continue;
      const profile = new Profile(name, configText, dataDir, reporter);
      this.#profiles.set(name, profile);
      handlers.addProfile(profile);
    }
    this.#output({ type: "welcomed", features, profiles: Object.keys(profiles) });
  }

  /** A profile that no `Welcome` has named gets empty settings, never another profile's. */
  #profile(name: string): Profile {
    return this.#profiles.get(name) ?? new Profile(name, "", "", this.#runtime.reporter);
  }

  #deliver({ id, event = create(EventSchema), call, resumes, following }: Delivery): void {
    if (call) void this.#call(id, event, call);
    else this.#observe(id, resumes, event);
    for (const [index, next] of following.entries()) {
      this.#observe(BigInt.asUintN(64, id + BigInt(index + 1)), false, next);
    }
  }

  #observe(deliveryId: bigint, resumes: boolean, event: Event): void {
    const origin = { settings: this.#profile(event.profile), caller: this.#runtime.caller };
    this.#observer.push(deliveryId, resumes, eventItem(event, origin));
  }

  async #call(deliveryId: bigint, event: Event, call: Call): Promise<void> {
    const { handlers, caller } = this.#runtime;
    const settings = this.#profile(event.profile);
    const cancellation = new AbortController();
    this.#calls.set(deliveryId, cancellation);

    let reply: Reply;
    try {
      const delivered = new DeliveredEvent(event, { settings, caller, cancellation, call });
      reply = await handlers.call(delivered, call.invocation);
    } catch (error) {
      // The model or the user reads an invocation's error, whereas the broker logs a call's.
      reply = errorReply(call.invocation ? messageOf(error) : describe(error));
    }
    if (this.#calls.delete(deliveryId)) this.#send(deliveryId, reply);
    this.#advanceDrain();
  }

  #cancel(deliveryId: bigint): void {
    const cancellation = this.#calls.get(deliveryId);
    this.#calls.delete(deliveryId);
    if (cancellation) cancellation.abort();
    else this.#observer.cancel(deliveryId);
    this.#advanceDrain();
  }

  #send(deliveryId: bigint, reply: Reply): void {
    if (this.#state === "closed") return;
    let frame = replyFrame(deliveryId, reply);
    if (frame.length > this.#replyLimit) {
      frame = replyFrame(deliveryId, errorReply(overLimit(this.#replyLimit)));
    }
    this.#output({ type: "frame", frame });
  }

  #advanceDrain(): void {
    if (this.#state === "last event" && this.#observer.isIdle) {
      this.#state = "drain handler";
      void this.#runDrainHandler();
    } else if (this.#state === "last call" && this.#calls.size === 0) {
      // The drain handler may have ended holds. Events that are still held stay unacknowledged.
      this.#observer.flush();
      this.close();
      this.#output({ type: "drained" });
    }
  }

  async #runDrainHandler(): Promise<void> {
    this.#observer.flush();
    try {
      if (this.#carriesObserved) await this.#runtime.handlers.drain();
    } catch (error) {
      log(`failed to drain: ${describe(error)}`);
    }
    if (this.#state === "closed") return;
    this.#state = "last call";
    this.#advanceDrain();
  }
}
