// One running plugin as a broker sees it: its streams, its health, and its stop.

import { isDeepStrictEqual } from "node:util";

import type { Hello, Lane } from "../generated/hookwire/v1/plugin_pb.js";
import type { OpenLane } from "../lane/lane.js";
import { HEALTHY, type Report, type Reporter } from "../profile.js";
import { type Socket, Stream } from "./stream.js";

export const STOPPING = "the plugin is stopping";

export class Replica {
  readonly #helloOf: (lane: Lane) => Hello;
  readonly #openLane: OpenLane;
  readonly #streams = new Set<Stream>();
  /** The latest report of each profile. A change makes a new object. */
  readonly #reports = new Map<string, Report>();
  readonly #leaving = new AbortController();
  readonly #stopped = new AbortController();

  constructor(helloOf: (lane: Lane) => Hello, openLane: OpenLane) {
    this.#helloOf = helloOf;
    this.#openLane = openLane;
  }

  /** Aborts when no further stream may be opened. */
  get leaving(): AbortSignal {
    return this.#leaving.signal;
  }

  /** Aborts when no stream is waited for any more. */
  get stopped(): AbortSignal {
    return this.#stopped.signal;
  }

  /** Serves a socket. The caller must pass the stream to {@link remove} at the socket's end. */
  add(lane: Lane, socket: Socket): Stream {
    const stream = new Stream(socket, this.#helloOf(lane), this.#openLane, this.#reports);
    this.#streams.add(stream);
    return stream;
  }

  remove(stream: Stream): void {
    this.#streams.delete(stream);
    stream.close();
  }

  readonly report: Reporter = (profile, change) => {
    const before = this.#reports.get(profile) ?? HEALTHY;
    const after = { ...before, ...change };
    // Plugins may report after every event, so only a change is sent to the broker.
    if (isDeepStrictEqual(after, before)) return;
    this.#reports.set(profile, after);
    for (const stream of this.#streams) stream.reportHealth();
  };

  /** Asks the broker of each stream for a drain, and ends the streams that can get none. */
  leave(): void {
    let awaitsDrain = false;
    for (const stream of this.#streams) {
      if (stream.leave()) awaitsDrain = true;
      else stream.abort(STOPPING);
    }
    this.#leaving.abort();
    if (!awaitsDrain) this.stop();
  }

  /** Ends every stream at once. */
  stop(): void {
    for (const stream of this.#streams) stream.abort(STOPPING);
    this.#leaving.abort();
    this.#stopped.abort();
  }
}
