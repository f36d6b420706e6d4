import assert from "node:assert/strict";
import test from "node:test";
import { objection } from "./guard.mjs";

test("only a forced push is blocked", () => {
  assert.equal(objection("terminal", { command: "git push --force" }), "No forced pushes.");
  assert.equal(objection("terminal", { command: "git push" }), undefined);
});

test("an unreadable command is not allowed", () => {
  assert.throws(() => objection("terminal", { command: 7 }), TypeError);
});
