// The items that an observer gets, which are events and gaps, and what tells one from another.

import { DeliveredEvent, type Surroundings } from "../delivered.js";
import type { Event } from "../generated/hookwire/v1/event_pb.js";
import type { Gap } from "../generated/hookwire/v1/plugin_pb.js";
import type { Handlers } from "../handlers.js";
import type { Holds } from "../hold.js";
import type { Profile } from "../profile.js";

export interface Item {
  readonly id: string;
  readonly profile: string;
  /**
   * The same each time the item is delivered, or absent if the item has no id. Sources choose
   * their events' ids, so an id alone would let one profile's event pass for a repeat of another's.
   */
  readonly key: string | undefined;
  /** Names the item's session among those of all profiles. */
  readonly session: string;
  handle(handlers: Handlers, holds: Holds, cancellation: AbortController): Promise<void>;
}

export function eventItem(event: Event, origin: Pick<Surroundings, "settings" | "caller">): Item {
  const { id, profile, sessionId, source } = event;
  return {
    id,
    profile,
    key: id ? JSON.stringify([profile, source?.id ?? "", id]) : undefined,
    session: JSON.stringify([profile, sessionId]),
    handle: (handlers, holds, cancellation) =>
      handlers.observe(new DeliveredEvent(event, { ...origin, holds, cancellation })),
  };
}

export function gapItem({ id, profile, reason, count }: Gap, settings: Profile): Item {
  const gap = { id, profile, reason, count: count === undefined ? count : Number(count), settings };
  return {
    id,
    profile,
    key: id ? JSON.stringify([profile, id]) : undefined,
    // The broker counts gaps with the events that have no session.
    session: JSON.stringify([profile, ""]),
    handle: (handlers, _, { signal }) => handlers.gap({ ...gap, signal }),
  };
}
