// Remembers what became of each item, so that an item whose reply was lost is not handled twice.

import { log, Retry } from "../errors.js";
import type { Holds, Settlement } from "../hold.js";
import { cut } from "../wire.js";
import type { Item } from "./item.js";
import { Recent } from "./recent.js";

/** A repeat's reply has no more than this of the failure, so that the memory stays small. */
const MAX_FAILURE_BYTES = 256;

/** The latest items. This memory outlives each stream, since it is a new stream that repeats. */
export class Repeats {
  readonly #settled = new Recent<Settlement>();
  /** An entry here lasts exactly as long as the plugin keeps a hold on its event. */
  readonly #held = new Map<string, Holds>();

  /** Returns what became of the item's first delivery, or the holds that will settle that. */
  standing({ key }: Item): Settlement | Holds | undefined {
    return key === undefined ? undefined : (this.#held.get(key) ?? this.#settled.get(key));
  }

  /** Remembers an item's settlement, unless the item is to be retried. */
  settle({ id, key }: Pick<Item, "id" | "key">, settlement: Settlement): void {
    if (key !== undefined) this.#held.delete(key);
    if (settlement instanceof Retry) return;

    let kept = settlement;
    if (settlement !== "acknowledged") {
      // The broker only counts a failure, so the log is the one place where its cause can show.
      log(`failed to observe event ${id}: ${settlement.failure}`);
      kept = { failure: cut(settlement.failure, MAX_FAILURE_BYTES) };
    }
    if (key !== undefined) this.#settled.set(key, kept);
  }

  /** Remembers that an event is held, and settles it when its last hold has ended. */
  hold({ id, key }: Item, holds: Holds): void {
    if (key !== undefined) this.#held.set(key, holds);
    holds.onRelease((settlement) => this.settle({ id, key }, settlement));
  }
}
