// Runs lanes in a worker thread, which loads the plugin's module anew.
//
// Every stream stays in the main thread, so pings are answered while a handler blocks, and a plugin
// that listens needs only one port. The threads exchange encoded frames.

import { pathToFileURL } from "node:url";
import { parentPort, Worker, workerData } from "node:worker_threads";

import { describe, ServeError } from "../errors.js";
import type { Lane as LaneKind } from "../generated/hookwire/v1/plugin_pb.js";
import { Lane, type LaneOutput, type OpenLane } from "../lane/lane.js";
import { createRuntime } from "../lane/runtime.js";
import type { Plugin } from "../plugin.js";
import type { Report, Reporter } from "../profile.js";
import { createCaller } from "./connection.js";
import type { Environment } from "./environment.js";

type ToWorker =
  | { type: "open"; id: number; kind: LaneKind }
  | { type: "frame"; id: number; frame: Uint8Array }
  | { type: "close"; id: number };

// One port carries all of these, so a profile's report arrives before the lane's "welcomed".
type FromWorker =
  | { type: "ready" }
  | { type: "taken"; id: number }
  | { type: "output"; id: number; output: LaneOutput }
  | { type: "report"; profile: string; change: Partial<Report> };

interface RemoteLane {
  readonly output: (output: LaneOutput) => void;
  onTaken?: () => void;
}

/** The main thread's handle on a worker. */
export class LaneWorker {
  /** Resolves when the module has called `run` or `serve` in the worker. */
  readonly ready: Promise<void>;
  /** Rejects when the worker has ended, since its lanes would then go unanswered. */
  readonly ended: Promise<never>;

  readonly #worker: Worker;
  readonly #lanes = new Map<number, RemoteLane>();
  #lastId = 0;

  constructor(name: string, module: string | URL, environment: Environment, reporter: Reporter) {
    const url = String(module).startsWith("file:") ? new URL(module) : pathToFileURL(`${module}`);
    const argv = process.argv.slice(2);
    const worker = new Worker(url, { name, argv, workerData: { hookwire: environment } });
    this.#worker = worker;

    this.ready = new Promise((resolve) => {
      worker.on("message", (message: FromWorker) => {
        switch (message.type) {
          case "ready":
            return resolve();
          case "taken":
            return this.#lanes.get(message.id)?.onTaken?.();
          case "output":
            return this.#lanes.get(message.id)?.output(message.output);
          case "report":
            return reporter(message.profile, message.change);
        }
      });
    });
    this.ended = new Promise((_, reject) => {
      worker.on("error", (cause) => {
        reject(new ServeError(`the ${name} thread failed: ${describe(cause)}`, { cause }));
      });
      worker.on("exit", () => {
        const remedy = "`workerModule` must call `run` or `serve` in every thread, and not exit";
        reject(new ServeError(`the ${name} thread ended; ${remedy}`));
      });
    });
  }

  readonly openLane: OpenLane = (kind, output) => {
    const id = ++this.#lastId;
    const lane: RemoteLane = { output };
    this.#lanes.set(id, lane);
    this.#post({ type: "open", id, kind });
    return {
      // One frame at a time is on its way, so nothing piles up before a thread that is blocked.
      receive: (frame) =>
        new Promise((resolve) => {
          lane.onTaken = resolve;
          // A view would be sent with all of the buffer behind it.
          this.#post({ type: "frame", id, frame: new Uint8Array(frame) });
        }),
      close: () => {
        this.#lanes.delete(id);
        this.#post({ type: "close", id });
      },
    };
  };

  /** Does not wait for the thread, which may be blocked in a call that cannot be interrupted. */
  terminate(): void {
    this.#worker.unref();
    void this.#worker.terminate();
  }

  #post(message: ToWorker): void {
    this.#worker.postMessage(message);
  }
}

/** The plugin's environment, if this thread is one that a {@link LaneWorker} started. */
export const workerEnvironment: Environment | undefined = workerData?.hookwire;

/** Serves the lanes that the main thread opens. The main thread ends this one. */
export function serveInWorker(plugin: Plugin, environment: Environment): Promise<never> {
  const post = (message: FromWorker) => parentPort?.postMessage(message);
  const reporter: Reporter = (profile, change) => post({ type: "report", profile, change });
  const runtime = createRuntime(plugin, createCaller(environment), reporter);
  const lanes = new Map<number, Lane>();

  parentPort?.on("message", (message: ToWorker) => {
    const { id } = message;
    switch (message.type) {
      case "open":
        lanes.set(
          id,
          new Lane(runtime, message.kind, (output) => post({ type: "output", id, output })),
        );
        break;
      case "frame":
        post({ type: "taken", id });
        lanes.get(id)?.receive(message.frame);
        break;
      case "close":
        lanes.get(id)?.close();
        lanes.delete(id);
        break;
    }
  });
  post({ type: "ready" });
  return new Promise(() => {});
}
