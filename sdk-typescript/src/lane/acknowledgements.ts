// Joins the acknowledgements of consecutive deliveries into one reply.

import type { Reply } from "../generated/hookwire/v1/plugin_pb.js";
import { settlementReply } from "../reply.js";

/** A reply stands for at most this many, so that the broker can refill the window meanwhile. */
const MAX_DELIVERIES = 256n;

export type SendReply = (deliveryId: bigint, reply: Reply) => void;

export class Acknowledgements {
  readonly #send: SendReply;
  #unsent: { readonly first: bigint; last: bigint } | undefined;

  constructor(send: SendReply) {
    this.#send = send;
  }

  add(deliveryId: bigint): void {
    const unsent = this.#unsent;
    if (unsent && unsent.last + 1n === deliveryId && deliveryId - unsent.first < MAX_DELIVERIES) {
      unsent.last = deliveryId;
      return;
    }
    this.flush();
    this.#unsent = { first: deliveryId, last: deliveryId };
    // A tick that is asked for in a microtask comes when no microtask is left. So the reply goes as
    // soon as a handler really waits, and covers all those before it that did not.
    process.nextTick(() => this.flush());
  }

  flush(): void {
    if (!this.#unsent) return;
    const { first, last } = this.#unsent;
    this.#unsent = undefined;
    const acknowledgesFrom = first < last ? first : 0n;
    this.#send(last, { ...settlementReply("acknowledged"), acknowledgesFrom });
  }
}
