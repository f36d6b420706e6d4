// A plugin with worker threads, for process.test.ts.

import { isMainThread } from "node:worker_threads";

import { allow, Plugin } from "hookwire";

const plugin = new Plugin({ workerModule: import.meta.url })
  .decide("*", allow)
  .observe("stall", () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0))
  .observe("crash", () => void Promise.reject(new Error("a stray promise")))
  .onProfile((profile) => {
    if (!isMainThread) profile.reportWarning("from a worker");
  });

if (isMainThread || !process.argv.includes("--main-only")) plugin.run();
