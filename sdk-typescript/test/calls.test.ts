// Calls, profiles, health and callbacks, against a fake broker.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { status } from "@grpc/grpc-js";
import { addContext, allow, block, HostError, Plugin, replace } from "hookwire";

import { connect, Inbox, Lane, Outcome } from "./fake-broker.js";

const json = (value: unknown) => Buffer.from(JSON.stringify(value));

test("each lane has its own connection, and a Hello with the handlers and limits", async (t) => {
  const plugin = new Plugin({ maxConcurrentCalls: 7 })
    .decide("pre_tool_call", allow)
    .observe("*", allow)
    .command("hi", "Greets.", () => "Hi")
    .skill("manners", "How to greet.", "Say hi.");
  const { broker, peer } = await connect(t, plugin);
  const peers = [peer, await broker.accept(), await broker.accept()];
  assert.equal(new Set(peers.map(({ frames }) => frames.getPeer())).size, 3);

  const hellos = await Promise.all(peers.map(({ hello }) => hello));
  assert.deepEqual(hellos.map(({ lane, maxInFlight }) => [lane, maxInFlight]).toSorted(), [
    [Lane.DECISIONS, 7],
    [Lane.OBSERVER, 1024],
    [Lane.INVOCATIONS, 7],
  ]);
  for (const { instance, handlers, provisions } of hellos) {
    assert.equal(instance, hellos[0]?.instance);
    assert.deepEqual([handlers?.decides, handlers?.observes], [["pre_tool_call"], ["*"]]);
    assert.deepEqual(
      [provisions?.commands[0]?.name, provisions?.skills[0]?.content],
      ["hi", "Say hi."],
    );
  }
});

test("a cancelled call is aborted and gets no reply, and the stream's end aborts the rest", async (t) => {
  const aborted = new Inbox<string>();
  const plugin = new Plugin().decide("*", async (event) => {
    if (!event.id) return;
    await once(event.signal, "abort");
    aborted.put(event.id);
  });
  const { peer } = await connect(t, plugin);
  peer.call(1, { id: "first" });
  peer.call(2, { id: "second" });
  peer.cancel(1);
  assert.equal(await aborted.take(), "first");
  peer.call(3);
  await peer.expect(3, Outcome.ALLOW);
  peer.fail(status.UNAVAILABLE);
  assert.equal(await aborted.take(), "second");
});

test("a reply over the broker's limit is an error, and the stream goes on", async (t) => {
  const plugin = new Plugin().decide("*", (event) => replace("a".repeat(Number(event.id))));
  const { peer } = await connect(t, plugin, { maxFrameBytes: 65_536 });
  peer.call(1, { id: "33000" });
  assert.match((await peer.expect(1, Outcome.ERROR)).message, /limit of 32768 bytes/);
  peer.call(2, { id: "32000" });
  await peer.expect(2, Outcome.ALLOW);
});

test("pieces of context come with their lengths in bytes", async (t) => {
  const { peer } = await connect(
    t,
    new Plugin().decide("*", () => addContext("é").withContext("b")),
  );
  peer.call(1);
  const { context, contextPieces } = await peer.expect(1, Outcome.ALLOW);
  assert.deepEqual([context, contextPieces], ["é\n\nb", [2, 1]]);
});

test("an error of JavaScript or Node is given by its place, and quotes no payload", async (t) => {
  const plugin = new Plugin()
    .decide("parse", (event) => JSON.parse(event.text))
    .decide("read", (event) => void readFileSync(event.text))
    .decide("throw", (event) => Promise.reject(event.text));
  const { peer } = await connect(t, plugin);
  for (const [hook, expected] of [
    ["parse", /^SyntaxError was thrown at .*calls\.test\.js:\d+/],
    ["read", /^Error ENOENT was thrown at .*calls\.test\.js:\d+/],
    ["throw", /not an Error/],
  ] as const) {
    peer.call(1, { hook, payload: { text: json("secret\n    at secret:1:1\n") } });
    const { message } = await peer.expect(1, Outcome.ERROR);
    assert.match(message, expected);
    assert.doesNotMatch(message, /secret/);
  }
});

test("settings follow each Welcome, and are never another profile's", async (t) => {
  const seen: string[] = [];
  const plugin = new Plugin()
    .decide("*", ({ settings }) => block(JSON.stringify([settings.config, settings.dataDir])))
    .onProfile((profile) => seen.push(`+${profile.name}`))
    .onProfileRemoved((profile) => seen.push(`-${profile.name}`));
  const work = { config: json({ a: 1 }), dataDir: "/data" };
  const { peer } = await connect(t, plugin, {
    profiles: { work, home: { config: json({ b: 2 }) } },
  });
  await peer.welcome({ profiles: { work, play: {} } });
  assert.deepEqual(seen, ["+work", "+home", "-home", "+play"]);

  for (const [profile, expected] of [
    ["work", '[{"a":1},"/data"]'],
    ["home", "[{},null]"],
  ]) {
    peer.call(1, { profile });
    assert.equal((await peer.expect(1, Outcome.BLOCK)).message, expected);
  }
});

test("what a profile's handler throws is a problem until the settings are right", async (t) => {
  const plugin = new Plugin().onProfile((profile) => {
    if (!profile.config.word) throw new Error("set `word`");
  });
  const { peer } = await connect(t, plugin, { profiles: {} });
  assert.deepEqual(
    (await peer.welcome()).map(({ problem }) => problem),
    ["set `word`"],
  );
  const reports = await peer.welcome({ profiles: { work: { config: json({ word: "a" }) } } });
  assert.equal(reports.at(-1)?.problem, "");
});

test("only a change of health is sent, and a new stream gets what stands", async (t) => {
  const plugin = new Plugin().decide("*", (event) => event.settings.reportWarning(event.id));
  const { broker, peer } = await connect(t, plugin);
  for (const [id, warning] of ["slow", "slow", "slower"].entries()) peer.call(id, { id: warning });
  for (const expected of ["slow", "slower"]) {
    assert.equal((await peer.healths.take()).warning, expected);
  }
  peer.fail(status.UNAVAILABLE);
  const reports = await (await broker.peers.take()).welcome();
  assert.deepEqual(
    reports.map(({ profile, warning }) => [profile, warning]),
    [["work", "slower"]],
  );
});

test("a callback has the token and no payload, fails with its reason, and is cancelled", async (t) => {
  const plugin = new Plugin().decide("*", (event) =>
    event.host.dispatchTool("todo", event.args).then(block, (error: unknown) => {
      return block(error instanceof HostError ? `${error.reason}: ${error.message}` : "aborted");
    }),
  );
  const { broker, peer } = await connect(t, plugin, {}, { HOOKWIRE_TOKEN: "sesame" });
  peer.call(1, { id: "event", payload: { args: Buffer.from('{"n":3.0}') } });
  const { call, complete } = await broker.callbacks.take();
  const { event, arguments: args = [] } = call.request.callback ?? {};
  assert.deepEqual(call.metadata.get("authorization"), ["Bearer sesame"]);
  assert.deepEqual([event?.id, event?.payload], ["event", {}]);
  assert.equal(Buffer.from(args).toString(), '{"name":"todo","args":{"n":3.0}}');
  complete({ failure: "not_granted", message: "Grant it." });
  assert.equal((await peer.expect(1, Outcome.BLOCK)).message, "not_granted: Grant it.");

  peer.call(2);
  const cancelled = once((await broker.callbacks.take()).call, "cancelled");
  peer.cancel(2);
  await cancelled;
});

test("a plugin stops reading while the broker takes no replies, and then answers all", async (t) => {
  const CALLS = 2000;
  let begun = 0;
  const plugin = new Plugin().decide("*", () => {
    begun += 1;
    return replace("a".repeat(10_000));
  });
  const { peer } = await connect(t, plugin);
  peer.frames.pause();
  for (let id = 1; id <= CALLS; id++) peer.call(id);
  // Each turn of the event loop would let the plugin take at least one more call.
  for (let turn = 0; turn < 4 * CALLS; turn++) await setImmediate();
  assert.ok(begun < CALLS / 2, `${begun} calls began`);
  peer.frames.resume();
  for (let id = 1; id <= CALLS; id++) await peer.expect(id, Outcome.ALLOW);
});
