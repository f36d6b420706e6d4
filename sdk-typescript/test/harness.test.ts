// The handlers, events and answers, through the harness.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { addContext, allow, ask, block, HostError, Plugin, replace, Retry } from "hookwire";
import type { AnyEvent, Hold } from "hookwire";
import { Harness, type HarnessOptions } from "hookwire/testing";

import { MEMBERS } from "../dist/generated/catalogue.js";
import { temporaryFolder } from "./programs.js";

function returning(answer: unknown): Harness {
  return new Harness(new Plugin().decide("*", () => answer as undefined));
}

async function delivered(payload: object, raw = {}, options?: HarnessOptions): Promise<AnyEvent> {
  const events: AnyEvent[] = [];
  const plugin = new Plugin().observe("*", (event) => events.push(event));
  await new Harness(plugin, options).observe("post_tool_call", payload, { raw });
  return events[0]!;
}

test("the hook's name gives the event its type", async () => {
  const plugin = new Plugin().decide("post_api_request", (event) => {
    assert.equal(event.usage.inputTokens satisfies number, 7);
    // @ts-expect-error: this hook has no `args`.
    assert.deepEqual(event.args, {});
  });
  await new Harness(plugin).decide("post_api_request", { usage: { input_tokens: 7 } });
});

test("an absent or null field reads as empty, and any field stays reachable", async () => {
  const event = await delivered({ args: null, usage: { later: 1 }, Model: "m" }, { n: "3.0" });
  const { args, model, durationMs, failed, changedPaths, result } = event;
  assert.deepEqual(
    [args, model, durationMs, failed, changedPaths, result],
    [{}, "", 0, false, [], null],
  );
  assert.equal(event.usage.totalTokens, 0);
  assert.deepEqual({ ...event.payload }, { args: null, usage: { later: 1 }, Model: "m", n: 3 });
  assert.equal(event.raw.n, "3.0");
  assert.equal(event.payload.constructor, undefined);
});

test("an unreadable field is an error that names it and quotes no value", async () => {
  const payload = {
    args: "secret",
    duration_ms: 1.5,
    changed_paths: [1],
    usage: { total_tokens: "secret" },
  };
  const event = await delivered(payload, { model: "secret" });
  const cannotRead = (why: string) => ({ message: `cannot read the event's ${why}` });
  assert.throws(() => event.args, cannotRead("`args`: it is a string, not an object"));
  assert.throws(
    () => event.durationMs,
    cannotRead("`duration_ms`: it is a number, not an integer"),
  );
  assert.throws(() => event.changedPaths, /`changed_paths`/);
  assert.throws(
    () => event.usage,
    cannotRead("`usage.total_tokens`: it is a string, not an integer"),
  );
  assert.throws(() => event.model, cannotRead("`model`: it is not JSON"));
});

test("no member of the envelope has the name of a field", async () => {
  const envelope = [
    ...Object.keys(await delivered({})),
    "payload",
    "raw",
    "signal",
    "host",
    "hold",
  ];
  assert.deepEqual(
    envelope.filter((name) => name in MEMBERS),
    [],
  );
});

test("a hook's own handler goes before the one for all, and a call without one fails", async () => {
  const plugin = new Plugin().decide("pre_tool_call", () => block("own"));
  await assert.rejects(new Harness(plugin).decide("pre_verify", {}), /no handler that decides/);
  plugin.decide("*", () => block("all"));
  assert.equal((await new Harness(plugin).decide("pre_tool_call", {})).message, "own");
  assert.equal((await new Harness(plugin).decide("pre_verify", {})).message, "all");
});

test("a synthetic close goes to the hook's tracker, and no other observed event does", async () => {
  const seen: string[] = [];
  const harness = new Harness(
    new Plugin()
      .decide("on_session_end", () => void seen.push("tracker"))
      .observe("*", () => seen.push("observer")),
  );
  await harness.observe("on_session_end", {}, { synthetic: true });
  await harness.observe("on_session_end", {});
  assert.deepEqual(seen, ["tracker", "observer"]);
});

test("a second handler, a late one and a wrong limit are refused", async () => {
  const plugin = new Plugin().decide("*", allow).observe("*", allow).onGap(allow);
  plugin.tool("a", "", {}, allow).skill("a", "", "");
  assert.throws(() => plugin.decide("*", allow), /already has a handler that decides `\*`/);
  assert.throws(() => plugin.observe("*", allow), /already has/);
  assert.throws(() => plugin.onGap(allow), /already has/);
  assert.throws(() => plugin.tool("a", "", {}, allow), /already has/);
  assert.throws(() => plugin.skill("a", "", ""), /already has/);
  await assert.rejects(plugin.serve({ env: {} }), /HOOKWIRE_ADDRESS is not set/);
  assert.throws(() => plugin.decide("pre_verify", allow), /before calling `run`/);
  assert.throws(() => new Plugin({ maxConcurrentCalls: 0 }), /from 1 to 4096/);
});

test("only nothing and an answer are answers", async () => {
  assert.equal((await returning(undefined).decide("pre_tool_call", {})).verdict, "allow");
  for (const returned of [false, true, null, "block", { verdict: "block" }, { ...block("No.") }]) {
    await assert.rejects(returning(returned).decide("pre_tool_call", {}), /its handler returned/);
  }
  assert.throws(() => block(undefined as never), /must be a string/);
});

test("the harness refuses what the broker would refuse", async () => {
  for (const [hook, answer, why] of [
    ["post_tool_call", block("No."), /may not block/],
    ["pre_verify", ask("Sure?"), /may not ask/],
    ["pre_tool_call", addContext("Hi"), /may not add context/],
    ["pre_llm_call", replace("Hi"), /may not change the value/],
    ["pre_tool_call", replace([]), /is a list, not an object/],
    ["transform_llm_output", replace(null), /is null, not a string/],
    ["transform_llm_output", replace("a".repeat(32 << 20)), /over the broker's limit/],
    ["pre_toolcall", allow(), /no hook `pre_toolcall`/],
    ["constructor", allow(), /no hook/],
  ] as const) {
    await assert.rejects(returning(answer).decide(hook, {}), why);
  }
  await assert.rejects(returning(allow()).observe("post_toolcall", {}), /no hook/);
  const { value } = await returning(replace([2])).decide("transform_tool_result", { result: [1] });
  assert.deepEqual(value, [2]);
});

test("an answer carries its rules and facts, and long texts are cut", async () => {
  const answer = ask("é".repeat(9000))
    .withRule("careful")
    .withShadowRule("strict", "block")
    .withShadowRule("broken", undefined)
    .withFact("count", 2)
    .withFact("long", ["a".repeat(20_000)]);
  const { message, rule, shadowRules, facts } = await returning(answer).decide("pre_tool_call", {});
  assert.equal(message, "é".repeat(8192));
  assert.equal(rule, "careful");
  assert.deepEqual(shadowRules, [
    { rule: "strict", verdict: "block" },
    { rule: "broken", verdict: undefined },
  ]);
  assert.deepEqual(facts, { count: 2, long: `["${"a".repeat(16_382)}` });
});

test("arguments that were changed in place keep their other numbers", async () => {
  const plugin = new Plugin().decide("pre_tool_call", (event) => {
    event.args.x = 1;
    return replace(event.args);
  });
  const raw = { args: '{"a": 9007199254740993, "b": 3.0}' };
  const { rawValue } = await new Harness(plugin).decide("pre_tool_call", {}, { raw });
  assert.equal(rawValue, '{"a":9007199254740993,"b":3.0,"x":1}');
});

test("of an event's holds, a retry outranks a failure, and only a hold's first end counts", async () => {
  const ending = (end: (first: Hold, second: Hold) => void) =>
    new Harness(
      new Plugin().observe("*", (event) => void setImmediate(end, event.hold(), event.hold())),
    ).observeHeld("post_tool_call", {});
  await ending((first, second) => [first.acknowledge(), first.fail(), second.acknowledge()]);
  await assert.rejects(
    ending((first, second) => [first.fail(), second.acknowledge()]),
    /work failed/,
  );
  await assert.rejects(
    ending((first, second) => [first.retry(), second.fail()]),
    Retry,
  );
  await assert.rejects(
    async () => (await delivered({})).hold(),
    /before the event's handler returns/,
  );
});

test("a profile has its settings and its health", async (t) => {
  assert.equal((await delivered({})).settings.dataDir, undefined);
  const dataDir = temporaryFolder(t);
  const plugin = new Plugin()
    .onProfile((profile) => profile.reportWarning(`${profile.name} ${profile.config.word}`))
    .onGap((gap) => gap.settings.reportBusy(gap.count === 3));
  const harness = new Harness(plugin, { profile: "work", config: { word: "hi" }, dataDir });
  harness.welcome();
  assert.deepEqual([harness.problem, harness.warning], [undefined, "work hi"]);
  await harness.gap("queue_full", 3);
  assert.deepEqual([harness.busy, existsSync(join(dataDir, "busy"))], [true, true]);
  await harness.gap("queue_full");
  assert.deepEqual([harness.busy, existsSync(join(dataDir, "busy"))], [false, false]);
});

test("each kind of invocation has its own form of result", async () => {
  const harness = new Harness(
    new Plugin()
      .tool("it", "", {}, (event) => event.args)
      .command("it", "", (event) => event.text || undefined)
      .subcommand("it", "", ({ argv }) => argv[0] ?? { stderr: "none", exitCode: 2 }),
  );
  assert.deepEqual(await harness.invoke("tool", "it", { args: { a: 1 } }), { a: 1 });
  assert.equal(await harness.invoke("command", "it", { text: "hi" }), "hi");
  assert.equal(await harness.invoke("command", "it", {}), null);
  assert.deepEqual(await harness.invoke("subcommand", "it", { argv: ["a"] }), { stdout: "a" });
  assert.deepEqual(await harness.invoke("subcommand", "it", {}), { stderr: "none", exit_code: 2 });
  await assert.rejects(harness.invoke("tool", "other", {}), /does not provide `other`/);
});

test("each callback has the protocol's arguments", async () => {
  const asked: unknown[] = [];
  const results = [{ ok: true }, { text: "Hi" }, true];
  const standIn = (...callback: unknown[]) => results[asked.push(callback) - 1];
  const { host } = await delivered({}, {}, { host: standIn });
  assert.equal(await host.dispatchTool("todo", { a: 1 }), '{"ok":true}');
  assert.equal((await host.llm({ messages: [], max_tokens: 5 })).text, "Hi");
  assert.equal(await host.injectMessage("Go on."), true);
  await host.score("quality", 0.5, { comment: "So-so." });
  await host.note("Slow.");
  assert.deepEqual(asked, [
    ["dispatch_tool", { name: "todo", args: { a: 1 } }],
    ["llm", { messages: [], max_tokens: 5 }],
    ["inject_message", { content: "Go on.", role: "user" }],
    ["score", { name: "quality", value: 0.5, comment: "So-so." }],
    ["score", { name: "note", comment: "Slow." }],
  ]);
  await assert.rejects((await delivered({})).host.note("Slow."), HostError);
});
