// The conformance kit, against the scripted plugin in both of its modes.

import assert from "node:assert/strict";
import { test } from "node:test";

import { BUILD, shell } from "./programs.js";

const KIT = "hookwire conformance --suite sdk --start-within 60s --patience 60s";

/** The cases that block a thread, which a plugin without workers does not promise to pass. */
const STALLING = /\/a-stalled-/;

test("the scripted plugin passes the kit", async (t) => {
  const printed = await shell(t, `${KIT} -- node scripted-plugin.js`, BUILD);
  assert.match(printed, /^[1-9]\d* passed, 0 failed, 0 skipped/m);

  await t.test("and on one thread it passes each case that blocks none", async () => {
    const names = Array.from(printed.matchAll(/^ok +(\S+)/gm), ([, name = ""]) => name);
    const others = names.filter((name) => !STALLING.test(name));
    assert.equal(others.length, names.length - 2);
    const only = others.map((name) => `--only ${name}`).join(" ");
    const script = `${KIT} ${only} -- node scripted-plugin.js --one-thread`;
    assert.match(await shell(t, script, BUILD), RegExp(`^${others.length} passed, 0 failed`, "m"));
  });
});
