// A plugin's entry points, which choose from the environment whether to dial or to listen.

import { once } from "node:events";

import { log, ServeError } from "../errors.js";
import { Lane as LaneKind } from "../generated/hookwire/v1/plugin_pb.js";
import { Lane, type OpenLane } from "../lane/lane.js";
import { createRuntime } from "../lane/runtime.js";
import type { Plugin, ServeOptions } from "../plugin.js";
import type { Reporter } from "../profile.js";
import { createCaller } from "./connection.js";
import { dial } from "./dial.js";
import { type Environment, readEnvironment } from "./environment.js";
import { createHellos } from "./hello.js";
import { listen } from "./listen.js";
import { Replica } from "./replica.js";
import { LaneWorker, serveInWorker, workerEnvironment } from "./worker.js";

/** How long a plugin that is leaving waits to be drained. */
const LEAVE_TIMEOUT_MS = 10_000;

/** Serves until SIGTERM or SIGINT, and ends the process, which handlers must not keep alive. */
export function runProcess(serveUntil: (signal: AbortSignal) => Promise<void>): void {
  const stop = new AbortController();
  for (const name of ["SIGTERM", "SIGINT"]) {
    process.on(name, () => (stop.signal.aborted ? process.exit(0) : stop.abort()));
  }
  serveUntil(stop.signal).then(
    () => process.exit(0),
    (error: unknown) => {
      // Any other error is a fault in the SDK, which Node prints with its stack.
      if (!(error instanceof ServeError)) throw error;
      log(error.message);
      process.exit(1);
    },
  );
}

export async function serve(plugin: Plugin, options: ServeOptions): Promise<void> {
  if (workerEnvironment) return serveInWorker(plugin, workerEnvironment);

  const { signal, env = process.env } = options;
  const environment = readEnvironment(env);
  if (signal?.aborted) return;

  const threads = startThreads(plugin, environment, (...report) => replica.report(...report));
  const replica = new Replica(createHellos(plugin), threads.openLane);

  let timer: NodeJS.Timeout | undefined;
  const stop = () => {
    // The broker drains a plugin that it launched before it sends a signal.
    if (environment.isLaunched) return replica.stop();
    timer = setTimeout(() => {
      log(`stopping, though the drain has not ended within ${LEAVE_TIMEOUT_MS / 1000} s`);
      replica.stop();
    }, LEAVE_TIMEOUT_MS);
    replica.leave();
  };
  signal?.addEventListener("abort", stop);

  const meetBroker = async () => {
    // Loading a thread must not use up the deadline of its first delivery.
    const ready = Promise.all(threads.workers.map((worker) => worker.ready));
    await Promise.race([ready, once(replica.leaving, "abort")]);
    if (environment.mode === "listen") await listen(replica, environment);
    else await dial(replica, plugin.handlers, environment);
  };
  try {
    await Promise.race([meetBroker(), ...threads.workers.map((worker) => worker.ended)]);
  } finally {
    signal?.removeEventListener("abort", stop);
    clearTimeout(timer);
    replica.stop();
    for (const worker of threads.workers) worker.terminate();
  }
}

/** Starts the workers that the plugin has asked for, and chooses the thread of each lane. */
function startThreads(
  plugin: Plugin,
  environment: Environment,
  reporter: Reporter,
): { workers: LaneWorker[]; openLane: OpenLane } {
  const { handlers, options } = plugin;
  const byLane = new Map<LaneKind, LaneWorker>();
  if (options.workerModule && handlers.observers.size > 0) {
    const worker = new LaneWorker("observer", options.workerModule, environment, reporter);
    byLane.set(LaneKind.OBSERVER, worker);
    // A plugin that decides nothing gets its observed events on the lane without a name.
    if (handlers.deciders.size === 0) byLane.set(LaneKind.UNSPECIFIED, worker);
  }
  if (options.workerModule && handlers.invokers.size > 0) {
    const worker = new LaneWorker("invocations", options.workerModule, environment, reporter);
    byLane.set(LaneKind.INVOCATIONS, worker);
  }

  const runtime = createRuntime(plugin, createCaller(environment), reporter);
  return {
    workers: [...new Set(byLane.values())],
    openLane: (kind, output) =>
      byLane.get(kind)?.openLane(kind, output) ?? new Lane(runtime, kind, output),
  };
}
