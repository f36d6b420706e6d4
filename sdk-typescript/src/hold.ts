// What becomes of an observed event, which its handler and its holds settle together.

import { describe, Retry, retryWithin } from "./errors.js";

/**
 * Keeps an observed event unanswered until one of these methods is called. Only the first call
 * counts. If the process ends first, the broker delivers the event again.
 */
export interface Hold {
  /** Says that this hold's work is done. */
  acknowledge(): void;
  /** Asks for the event to be sent again, once its other holds have ended too. */
  retry(retry?: Retry): void;
  /** Makes the event count as failed, and logs the error. A failed event is not sent again. */
  fail(error?: unknown): void;
}

export interface HoldOptions {
  /**
   * Says that the hold lasts until a later event of its session has come. Without this, the later
   * event would never come if the held one had been retried.
   */
  untilLaterEvent?: boolean;
}

/** The end of an observed event or a gap. */
export type Settlement = "acknowledged" | { readonly failure: string } | Retry;

/** The settlement for what a handler threw. */
export function settlementOf(error: unknown): Settlement {
  return retryWithin(error) ?? { failure: describe(error) };
}

function rank(settlement: Settlement): number {
  if (settlement === "acknowledged") return 0;
  return settlement instanceof Retry ? 2 : 1;
}

/** The holds on one event, which is settled when they and its handler have all ended. */
export class Holds {
  awaitsLaterEvent = false;
  #open = 0;
  #hasReturned = false;
  #settlement: Settlement = "acknowledged";
  readonly #listeners = new Set<(settlement: Settlement) => void>();

  add({ untilLaterEvent = false }: HoldOptions = {}): Hold {
    if (this.#hasReturned) throw new Error("call `hold` before the event's handler returns");
    this.#open += 1;
    this.awaitsLaterEvent ||= untilLaterEvent;

    let hasEnded = false;
    const end = (settlement: Settlement) => {
      if (hasEnded) return;
      hasEnded = true;
      this.#open -= 1;
      this.#merge(settlement);
      if (this.#open > 0) return;
      // A retry must stop its session's next event, so the listeners run before anything else can.
      for (const listener of this.#listeners) listener(this.#settlement);
      this.#listeners.clear();
    };
    return {
      acknowledge: () => end("acknowledged"),
      retry: (retry) => end(retry instanceof Retry ? retry : new Retry()),
      fail: (error = new Error("its work failed")) => end({ failure: describe(error) }),
    };
  }

  /** Takes in what the handler made of the event. Returns nothing if the event is still held. */
  afterHandler(returned: Settlement): Settlement | undefined {
    this.#hasReturned = true;
    this.#merge(returned);
    // A handler that threw may have lost its holds, which would then never end. A retry waits for
    // no hold either, since the session's next event must not run meanwhile.
    const isFinal = returned !== "acknowledged" || this.#settlement instanceof Retry;
    return isFinal || this.#open === 0 ? this.#settlement : undefined;
  }

  /** Calls `listener` when the last hold ends. Returns a function that undoes this. */
  onRelease(listener: (settlement: Settlement) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  #merge(settlement: Settlement): void {
    if (rank(settlement) > rank(this.#settlement)) this.#settlement = settlement;
  }
}
