// The observed events and gaps of one stream: runs their handlers in order, and replies.
//
// When a handler asks for a retry, later events of its session may already be on their way. Those
// are *deferred*: they are answered with a retry too, and no handler sees them, until the broker
// marks a delivery as resuming the session. A broker that lacks the feature "retry" would take a
// retry for an acknowledgement, so there the item stays unanswered, and is handled again here.

import { create } from "@bufbuild/protobuf";

import { log, Retry } from "../errors.js";
import { ReplySchema } from "../generated/hookwire/v1/plugin_pb.js";
import { Holds, type Settlement, settlementOf } from "../hold.js";
import { pause } from "../pause.js";
import { settlementReply } from "../reply.js";
import { Feature } from "../wire.js";
import { Acknowledgements, type SendReply } from "./acknowledgements.js";
import type { Job } from "./backlog.js";
import type { Item } from "./item.js";
import { Recent } from "./recent.js";
import type { Runtime } from "./runtime.js";

/** The bounds of the pause before a handler runs again for a broker that cannot retry. */
const MIN_OWN_PAUSE_MS = 1000;
const MAX_OWN_PAUSE_MS = 3_600_000;

const DEFERRAL = new Retry("an earlier event of its session waits for a retry");

/** One delivery of an item. */
interface Ticket {
  /** The broker numbers its deliveries in the order in which it sends them. */
  readonly deliveryId: bigint;
  readonly resumes: boolean;
  readonly item: Item;
}

export class Observer {
  /** The features that the broker has named. */
  features: ReadonlySet<string> = new Set();

  readonly #runtime: Runtime;
  readonly #send: SendReply;
  readonly #onIdle: () => void;
  readonly #acknowledgements: Acknowledgements;
  /** The sessions that wait for a retry. One matters only while its events are on their way. */
  readonly #stoppedSessions = new Recent<true>();

  // An unanswered delivery is in one of these three, so `max_in_flight` bounds them together.
  readonly #waiting = new Map<Job, Ticket>();
  readonly #running = new Set<AbortController>();
  /** With each ticket, the function that stops waiting for its holds. */
  readonly #held = new Map<Ticket, () => void>();
  #isClosed = false;

  constructor(runtime: Runtime, send: SendReply, onIdle: () => void) {
    this.#runtime = runtime;
    this.#send = send;
    this.#onIdle = onIdle;
    this.#acknowledgements = new Acknowledgements(send);
  }

  /** Whether every handler has returned. Events may still be held. */
  get isIdle(): boolean {
    return this.#waiting.size === 0 && this.#running.size === 0;
  }

  push(deliveryId: bigint, resumes: boolean, item: Item): void {
    this.#enqueue({ deliveryId, resumes, item });
  }

  /** Forgets an item that the broker has given to another sidecar, unless its handler has begun. */
  cancel(deliveryId: bigint): void {
    for (const [job, ticket] of this.#waiting) {
      if (ticket.deliveryId === deliveryId) this.#dequeue(job, ticket);
    }
  }

  /** Sends the acknowledgements that wait to be joined. */
  flush(): void {
    this.#acknowledgements.flush();
  }

  /** Drops what is unanswered, which the broker will send again. The holds stay in force. */
  close(): void {
    this.#isClosed = true;
    for (const [job, ticket] of this.#waiting) this.#dequeue(job, ticket);
    for (const stopWaiting of this.#held.values()) stopWaiting();
    this.#held.clear();
    for (const cancellation of this.#running) cancellation.abort();
  }

  /** With `retryAt`, the ticket goes back ahead of the stream's later ones. */
  #enqueue(ticket: Ticket, retryAt?: number): void {
    const job: Job = {
      run: async () => {
        const cancellation = new AbortController();
        this.#waiting.delete(job);
        this.#running.add(cancellation);
        if (retryAt !== undefined) await pause(retryAt - performance.now(), cancellation.signal);
        if (!this.#isClosed) await this.#handle(ticket, cancellation);
        this.#running.delete(cancellation);
        if (this.isIdle) this.#onIdle();
      },
    };
    const isLater = (other: Job) =>
      (this.#waiting.get(other)?.deliveryId ?? 0n) > ticket.deliveryId;
    this.#waiting.set(job, ticket);
    this.#runtime.backlog.add(
      this.#queueOf(ticket),
      job,
      retryAt === undefined ? undefined : isLater,
    );
  }

  #dequeue(job: Job, ticket: Ticket): void {
    this.#waiting.delete(job);
    this.#runtime.backlog.remove(this.#queueOf(ticket), job);
  }

  #queueOf({ item }: Ticket): string {
    return this.#runtime.observesProfilesConcurrently ? item.profile : "";
  }

  /** Runs an item's handler, unless the item is deferred or is a repeat. */
  async #handle(ticket: Ticket, cancellation: AbortController): Promise<void> {
    const { item } = ticket;
    const { handlers, repeats } = this.#runtime;
    if (ticket.resumes) this.#stoppedSessions.delete(item.session);
    const standing = this.#stoppedSessions.get(item.session) ? DEFERRAL : repeats.standing(item);
    if (standing) return this.#conclude(ticket, standing);

    const holds = new Holds();
    let returned: Settlement = "acknowledged";
    try {
      await item.handle(handlers, holds, cancellation);
    } catch (error) {
      // A handler that was aborted has not failed, and must run again when its item is repeated.
      returned = this.#isClosed ? new Retry() : settlementOf(error);
    }
    const settlement = holds.afterHandler(returned);
    if (settlement) repeats.settle(item, settlement);
    else repeats.hold(item, holds);
    if (!this.#isClosed) this.#conclude(ticket, settlement ?? holds);
  }

  #conclude(ticket: Ticket, standing: Settlement | Holds): void {
    if (!(standing instanceof Holds)) return this.#answer(ticket, standing);
    // The hold of an earlier event may have asked for a retry while this one's handler ran.
    if (this.#stoppedSessions.get(ticket.item.session)) return this.#answer(ticket, DEFERRAL);

    const stopWaiting = standing.onRelease((settlement) => {
      this.#held.delete(ticket);
      this.#answer(ticket, settlement);
    });
    this.#held.set(ticket, stopWaiting);
    if (standing.awaitsLaterEvent && this.features.has(Feature.holding)) {
      this.#send(ticket.deliveryId, create(ReplySchema, { holding: true }));
    }
  }

  #answer(ticket: Ticket, settlement: Settlement): void {
    if (settlement === "acknowledged" && this.features.has(Feature.batches)) {
      this.#acknowledgements.add(ticket.deliveryId);
    } else if (!(settlement instanceof Retry)) {
      this.#send(ticket.deliveryId, settlementReply(settlement));
    } else if (this.features.has(Feature.retry)) {
      this.#send(ticket.deliveryId, settlementReply(settlement));
      this.#stoppedSessions.set(ticket.item.session, true);
      this.#deferHeldBehind(ticket);
    } else {
      const pauseMs = Math.min(
        Math.max(settlement.afterMs ?? 0, MIN_OWN_PAUSE_MS),
        MAX_OWN_PAUSE_MS,
      );
      log(`trying event ${ticket.item.id} again in ${pauseMs} ms: ${settlement.message}`);
      this.#enqueue(ticket, performance.now() + pauseMs);
    }
  }

  /**
   * Gives back the later events of a session that are held, since the broker repeats nothing until
   * it has them, and their holds may be waiting for more events. The holds stay in force.
   */
  #deferHeldBehind(retried: Ticket): void {
    for (const [ticket, stopWaiting] of this.#held) {
      if (ticket.item.session === retried.item.session && ticket.deliveryId > retried.deliveryId) {
        stopWaiting();
        this.#held.delete(ticket);
        this.#send(ticket.deliveryId, settlementReply(DEFERRAL));
      }
    }
  }
}
