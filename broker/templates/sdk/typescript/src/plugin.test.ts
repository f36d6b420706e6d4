import assert from "node:assert/strict";
import { test } from "node:test";

import { Harness } from "hookwire/testing";

import { plugin } from "./plugin.js";

function decide(command: unknown) {
  return new Harness(plugin).decide("pre_tool_call", { tool_name: "terminal", args: { command } });
}

test("a forced push is blocked", async () => {
  const { verdict, message } = await decide("git push --force");
  assert.equal(verdict, "block");
  assert.equal(message, "No forced pushes.");
});

test("other commands are allowed", async () => {
  assert.equal((await decide("git push")).verdict, "allow");
  assert.equal((await decide("npm install --force")).verdict, "allow");
});

test("an unreadable command fails the call", async () => {
  await assert.rejects(decide(["git", "push"]), /not text/);
});
