// Observed events against a fake broker: order, repeats, retries, holds and the drain.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { status } from "@grpc/grpc-js";
import { type Hold, Plugin, type PluginOptions, Retry } from "hookwire";

import { Recent } from "../dist/lane/recent.js";
import { connect, eventOf, fakeClock, Inbox, Outcome } from "./fake-broker.js";

/** A plugin whose handler waits, for each event, until the test lets it return. */
function stepped(options?: PluginOptions) {
  const begun: string[] = [];
  const steps = new Inbox<() => void>();
  const plugin = new Plugin(options).observe("*", (event) => {
    begun.push(event.id);
    return new Promise<void>(steps.put);
  });
  return { plugin, begun, steps };
}

/** A plugin that holds each event whose id begins with "held". */
function holding(untilLaterEvent = false) {
  const seen: string[] = [];
  const holds = new Inbox<Hold>();
  const plugin = new Plugin().observe("*", (event) => {
    seen.push(event.id);
    if (event.id.startsWith("held")) holds.put(event.hold({ untilLaterEvent }));
  });
  return { plugin, seen, holds };
}

test("all profiles share one order, and a cancelled event that has not begun is dropped", async (t) => {
  const { plugin, begun, steps } = stepped();
  const { peer } = await connect(t, plugin);
  peer.observe(1, "a");
  peer.observe(2, "b");
  peer.observe(3, "c", { profile: "home" });
  peer.cancel(2);
  await peer.sync();
  assert.deepEqual(begun, ["a"]);
  (await steps.take())();
  (await steps.take())();
  await peer.expect(1, Outcome.ALLOW);
  await peer.expect(3, Outcome.ALLOW);
  assert.deepEqual(begun, ["a", "c"]);
});

test("as an option, a profile that waits holds up only itself", async (t) => {
  const { plugin, begun } = stepped({ observeProfilesConcurrently: true });
  const { peer } = await connect(t, plugin);
  peer.observe(1, "a");
  peer.observe(2, "b");
  peer.observe(3, "c", { profile: "home" });
  await peer.sync();
  await peer.sync();
  assert.deepEqual(begun, ["a", "c"]);
});

test("a batch is acknowledged in replies of at most 256 events", async (t) => {
  await fakeClock(t);
  const { peer } = await connect(t, holding().plugin, { features: ["batches"] });
  const [event, ...following] = Array.from({ length: 300 }, (_, id) => eventOf({ id: `${id}` }));
  peer.send({ case: "delivery", value: { id: 1n, event, following } });
  assert.equal((await peer.expect(256, Outcome.ALLOW)).acknowledgesFrom, 1n);
  assert.equal((await peer.expect(300, Outcome.ALLOW)).acknowledgesFrom, 257n);
});

test("a repeat is known by profile, source and id, and gets its first answer", async (t) => {
  let runs = 0;
  const plugin = new Plugin().observe("*", () => {
    throw new Error(`run ${++runs}`);
  });
  const { peer, log } = await connect(t, plugin);
  for (const [id, event, expected] of [
    ["a", {}, "run 1"],
    ["a", { sessionId: "other" }, "run 1"],
    ["a", { profile: "home" }, "run 2"],
    ["a", { source: { id: "other" } }, "run 3"],
    ["", {}, "run 4"],
    ["", {}, "run 5"],
  ] as const) {
    peer.observe(1, id, event);
    assert.equal((await peer.expect(1, Outcome.ERROR)).message, expected);
  }
  assert.equal(await log.take(), "failed to observe event a: run 1");
});

test("the memory of repeats keeps the latest 8,192, and forgets old ones", () => {
  const recent = new Recent<number>();
  const count = 3 * 8192 + 1;
  for (let key = 0; key < count; key++) recent.set(`${key}`, key);
  assert.equal(recent.get(`${count - 8192}`), count - 8192);
  assert.equal(recent.get(`${count - 2 * 8192}`), undefined);
});

test("a handler that outlives its stream is neither overtaken nor run again", async (t) => {
  const { plugin, begun, steps } = stepped();
  const { broker, peer } = await connect(t, plugin);
  peer.observe(1, "a");
  peer.observe(2, "b");
  await peer.sync();
  peer.fail(status.UNAVAILABLE);

  const next = await broker.accept();
  next.observe(1, "a");
  next.observe(2, "b");
  await next.sync();
  assert.deepEqual(begun, ["a"]);
  (await steps.take())();
  (await steps.take())();
  await next.expect(1, Outcome.ALLOW);
  await next.expect(2, Outcome.ALLOW);
  assert.deepEqual(begun, ["a", "b"]);
});

test("a handler that the stream's end aborts runs again", async (t) => {
  let runs = 0;
  const plugin = new Plugin().observe("*", async ({ signal }) => {
    if (++runs === 1) await once(signal, "abort");
    signal.throwIfAborted();
  });
  const { broker, peer } = await connect(t, plugin);
  peer.observe(1, "a");
  await peer.sync();
  peer.fail(status.UNAVAILABLE);
  const next = await broker.accept();
  next.observe(1, "a");
  await next.expect(1, Outcome.ALLOW);
  assert.equal(runs, 2);
});

test("a retry may be an error's cause, and a gap's retry stops the events without a session", async (t) => {
  const plugin = new Plugin().onGap(() => {
    throw new Error("cannot store", { cause: new Retry("away", { afterMs: 0.2 }) });
  });
  const { peer } = await connect(t, plugin);
  peer.send({ case: "gap", value: { deliveryId: 1n, id: "gap", profile: "work" } });
  peer.observe(2, "a", { sessionId: "" });
  peer.observe(3, "b");
  const { message, retryAfterMs } = await peer.expect(1, Outcome.RETRY);
  assert.deepEqual([message, retryAfterMs], ["away", 1]);
  await peer.expect(2, Outcome.RETRY);
  await peer.expect(3, Outcome.ALLOW);
});

test("for an older broker the handler runs again after a second, ahead of later events", async (t) => {
  const advance = await fakeClock(t);
  const seen: string[] = [];
  const plugin = new Plugin().observe("*", (event) => {
    if (seen.push(event.id) === 1) throw new Retry("away", { afterMs: 5 });
  });
  const { peer, log } = await connect(t, plugin, { features: [] });
  peer.observe(1, "a");
  peer.observe(2, "b");
  assert.equal(await log.take(), "trying event a again in 1000 ms: away");
  advance(999);
  await peer.welcome({ features: [] });
  assert.deepEqual(seen, ["a"]);
  advance(1);
  await peer.expect(1, Outcome.ALLOW);
  await peer.expect(2, Outcome.ALLOW);
  assert.deepEqual(seen, ["a", "a", "b"]);
});

test("a held event is answered when its hold ends, also on a later stream", async (t) => {
  const { plugin, seen, holds } = holding();
  const { broker, peer } = await connect(t, plugin);
  peer.observe(1, "held");
  peer.observe(2, "b");
  await peer.expect(2, Outcome.ALLOW);
  peer.fail(status.UNAVAILABLE);

  const next = await broker.accept();
  next.observe(7, "held");
  next.observe(8, "c");
  await next.expect(8, Outcome.ALLOW);
  (await holds.take()).acknowledge();
  await next.expect(7, Outcome.ALLOW);
  assert.deepEqual(seen, ["held", "b", "c"]);
});

test("a hold that awaits a later event says so only to a broker that knows the feature", async (t) => {
  const { peer } = await connect(t, holding(true).plugin);
  peer.observe(1, "held 1");
  assert.equal((await peer.expect(1, Outcome.UNSPECIFIED)).holding, true);
  await peer.welcome({ features: ["retry"] });
  peer.observe(2, "held 2");
  peer.observe(3, "c");
  await peer.expect(3, Outcome.ALLOW);
});

test("a hold's retry gives back its session's later held events, whose holds stay", async (t) => {
  const { plugin, seen, holds } = holding();
  const { peer } = await connect(t, plugin);
  peer.observe(1, "held 1");
  peer.observe(2, "held 2");
  peer.observe(3, "held 3", { sessionId: "other" });
  peer.observe(4, "d");
  await peer.expect(4, Outcome.ALLOW);
  (await holds.take()).retry();
  await peer.expect(1, Outcome.RETRY);
  await peer.expect(2, Outcome.RETRY);

  peer.observe(5, "held 1", {}, true);
  peer.observe(6, "held 2");
  peer.observe(7, "e");
  await peer.expect(7, Outcome.ALLOW);
  (await holds.take()).acknowledge();
  await peer.expect(6, Outcome.ALLOW);
  assert.deepEqual(seen, ["held 1", "held 2", "held 3", "d", "held 1", "e"]);
});

test("a hold's retry gives back a later event whose handler returns only afterwards", async (t) => {
  const holds = new Inbox<Hold>();
  const steps = new Inbox<() => void>();
  const plugin = new Plugin().observe("*", async (event) => {
    if (event.id === "slow") await new Promise<void>(steps.put);
    if (event.id !== "other") holds.put(event.hold());
  });
  const { peer } = await connect(t, plugin);
  peer.observe(1, "a");
  peer.observe(2, "slow");
  peer.observe(3, "other", { sessionId: "other" });
  const letReturn = await steps.take();
  (await holds.take()).retry();
  await peer.expect(1, Outcome.RETRY);
  letReturn();
  await peer.expect(2, Outcome.RETRY);
  await peer.expect(3, Outcome.ALLOW);

  // The hold stays in force, and answers the event's next delivery.
  (await holds.take()).acknowledge();
  peer.observe(4, "slow", {}, true);
  await peer.expect(4, Outcome.ALLOW);
});

test("a handler that throws fails its event, though it has lost a hold", async (t) => {
  const plugin = new Plugin().observe("*", (event) => {
    event.hold();
    throw new Error("a bug");
  });
  const { peer } = await connect(t, plugin);
  peer.observe(1, "a");
  await peer.expect(1, Outcome.ERROR);
});

test("the drain handler runs after the last event, and what it releases is acknowledged", async (t) => {
  const { plugin, seen, holds } = holding();
  plugin.onDrain(async () => {
    seen.push("drain");
    (await holds.take()).acknowledge();
  });
  const launched = { HOOKWIRE_DATA_DIR: "/data" };
  const { peer, served } = await connect(t, plugin, { features: ["batches"] }, launched);
  peer.observe(1, "held 1");
  peer.observe(2, "held 2");
  peer.drain();
  assert.equal((await peer.expect(1, Outcome.ALLOW)).acknowledgesFrom, 0n);
  await served;
  assert.deepEqual(seen, ["held 1", "held 2", "drain"]);
});
