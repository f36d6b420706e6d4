// A plugin that dials its broker: its lanes, and their reconnects.
//
// A plugin that the broker launched ends with that broker. Any other keeps dialling, unless the
// broker refuses it.

import { status, type StatusObject } from "@grpc/grpc-js";

import { log, ServeError } from "../errors.js";
import { Lane } from "../generated/hookwire/v1/plugin_pb.js";
import type { Handlers } from "../handlers.js";
import { pause } from "../pause.js";
import { Feature } from "../wire.js";
import { asBuffer, Connection } from "./connection.js";
import type { Environment } from "./environment.js";
import type { Replica } from "./replica.js";

/** A launched plugin's token dies with its broker, so waiting long for another is of no use. */
const GIVE_UP_AFTER_MS = 10_000;
const FIRST_PAUSE_MS = 15;
/** The longest pause is short, so that a long outage does not delay the recovery. */
const LONGEST_PAUSE_MS = 480;

/** How one attempt to serve a stream has ended. */
interface Attempt {
  readonly code: status;
  readonly cause: string;
  readonly wasWelcomed: boolean;
  readonly wasDrained: boolean;
}

/** The pause before the next attempt, after this many have failed in a row. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS);
}

/** Serves the broker until every lane has ended, or one has failed. */
export function dial(
  replica: Replica,
  handlers: Handlers,
  environment: Environment,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const started = new Set<Lane>();
    let running = 0;
    const start = (lane: Lane) => {
      if (started.has(lane)) return;
      started.add(lane);
      running += 1;
      keepAttached(replica, lane, environment, onWelcome).then(() => {
        running -= 1;
        if (running === 0) resolve();
      }, reject);
    };
    // An older broker would take the lane for invocations for one that carries hooks.
    const onWelcome = (features: readonly string[]) => {
      if (handlers.invokers.size > 0 && features.includes(Feature.invocations)) {
        start(Lane.INVOCATIONS);
      }
    };

    if (handlers.deciders.size > 0 && handlers.observers.size > 0) {
      start(Lane.DECISIONS);
      start(Lane.OBSERVER);
    } else {
      start(Lane.UNSPECIFIED);
    }
  });
}

/** Keeps one stream open, attaching again whenever it ends, while there is a broker to wait for. */
async function keepAttached(
  replica: Replica,
  lane: Lane,
  environment: Environment,
  onWelcome: (features: readonly string[]) => void,
): Promise<void> {
  let failures = 0;
  let lastAttached = performance.now();
  while (!replica.leaving.aborted) {
    const { code, cause, wasWelcomed, wasDrained } = await attach(
      replica,
      lane,
      environment,
      onWelcome,
    );
    if (replica.leaving.aborted || (wasDrained && environment.isLaunched)) return;

    // A broker that has no room for the stream is there, but the pauses keep growing.
    const isFull = code === status.RESOURCE_EXHAUSTED;
    if (wasWelcomed || isFull) lastAttached = performance.now();
    if (wasWelcomed && !isFull) failures = 0;

    const isRefused = code === status.UNAUTHENTICATED || code === status.INVALID_ARGUMENT;
    const isGone = environment.isLaunched && performance.now() - lastAttached > GIVE_UP_AFTER_MS;
    if (isRefused || isGone) throw new ServeError(`cannot attach to the broker: ${cause}`);
    // An outage is logged once, not at every attempt.
    if (failures === 1) log(`waiting for the broker at ${environment.address}: ${cause}`);

    await pause(backoffMs(failures), replica.leaving);
    failures += 1;
  }
}

/** Serves one stream, on a connection of its own, to its end. */
function attach(
  replica: Replica,
  lane: Lane,
  environment: Environment,
  onWelcome: (features: readonly string[]) => void,
): Promise<Attempt> {
  const connection = new Connection(environment);
  const frames = connection.client.makeBidiStreamRequest<Uint8Array, Uint8Array>(
    "/hookwire.v1.PluginService/Attach",
    asBuffer,
    asBuffer,
    connection.metadata,
  );
  let wasWelcomed = false;
  let ownCause: string | undefined;
  const stream = replica.add(lane, {
    frames,
    abort(cause) {
      ownCause = cause;
      frames.cancel();
    },
    onWelcome(features) {
      wasWelcomed = true;
      onWelcome(features);
    },
  });
  connection.onTimeout((cause) => stream.abort(cause));

  // After a drain, the broker ends its side once it has read the last replies. Only the status
  // therefore ends the attempt, since an earlier exit could lose them.
  return new Promise((resolve) => {
    const end = async ({ code = status.UNKNOWN, details }: Partial<StatusObject>) => {
      if (code === status.OK) await stream.finishDrain();
      replica.remove(stream);
      connection.close();
      const cause = ownCause ?? (details || "the broker ended the stream");
      resolve({ code, cause, wasWelcomed, wasDrained: stream.isDrained });
    };
    frames.on("error", end).on("status", end);
  });
}
