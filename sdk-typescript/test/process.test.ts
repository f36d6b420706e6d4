// A plugin as a process: its signals, its status and its worker threads.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test, type TestContext } from "node:test";

import { dialPlugin, FakeBroker, Lane, Outcome } from "./fake-broker.js";
import { start } from "./programs.js";

async function threaded(t: TestContext) {
  const broker = await FakeBroker.start(t);
  const running = start(t, ["node", "threaded-plugin.js"], { HOOKWIRE_ADDRESS: broker.address });
  const [first, second] = [await broker.peers.take(), await broker.peers.take()];
  const isInOrder = (await first.hello).lane === Lane.DECISIONS;
  return {
    ...running,
    decisions: isInOrder ? first : second,
    observer: isInOrder ? second : first,
  };
}

test("a plugin that cannot serve says why, and exits with 1", async (t) => {
  const { status, output } = await start(t, ["node", "threaded-plugin.js"]).ended;
  assert.equal(status, 1);
  assert.match(output, /^HOOKWIRE_ADDRESS is not set.*\n$/);
});

test("a worker's report is in the first health, and on SIGTERM each lane is drained", async (t) => {
  const { child, ended, decisions, observer } = await threaded(t);
  await decisions.welcome();
  assert.equal((await observer.welcome())[0]?.warning, "from a worker");
  child.kill("SIGTERM");
  for (const peer of [decisions, observer]) {
    while (!(await peer.healths.take()).leaving);
    peer.observe(1, "last");
    peer.drain();
    await peer.expect(1, Outcome.ALLOW);
  }
  assert.deepEqual(await ended, { status: 0, output: "" });
});

test("a second signal ends a plugin whose worker is blocked", async (t) => {
  const { child, ended, decisions, observer } = await threaded(t);
  await decisions.welcome();
  await observer.welcome();
  observer.observe(1, "a", { hook: "stall" });
  child.kill("SIGINT");
  while (!(await observer.healths.take()).leaving);
  child.kill("SIGINT");
  // The time limit would have been logged.
  assert.deepEqual(await ended, { status: 0, output: "" });
});

test("a worker that fails or never serves ends the plugin", async (t) => {
  const { ended, observer } = await threaded(t);
  observer.observe(1, "a", { hook: "crash" });
  assert.deepEqual(await ended, {
    status: 1,
    output: "the observer thread failed: a stray promise\n",
  });

  const env = { HOOKWIRE_LISTEN: "127.0.0.1:0" };
  const { status, output } = await start(t, ["node", "threaded-plugin.js", "--main-only"], env)
    .ended;
  assert.equal(status, 1);
  assert.match(output, /`workerModule` must call `run`/);
});

test("a plugin that listens answers calls while its observer is blocked", async (t) => {
  const { child } = start(t, ["node", "threaded-plugin.js"], { HOOKWIRE_LISTEN: "127.0.0.1:0" });
  const address = String(await once(child.stderr, "data"))
    .replace("listening on ", "")
    .trim();
  const observer = dialPlugin(t, address, { "hookwire-lane": "observer" }).peer;
  observer.observe(1, "a");
  observer.observe(2, "b", { hook: "stall" });
  await observer.expect(1, Outcome.ALLOW);
  const decisions = dialPlugin(t, address, { "hookwire-lane": "decisions" }).peer;
  decisions.call(1);
  await decisions.expect(1, Outcome.ALLOW);
});
