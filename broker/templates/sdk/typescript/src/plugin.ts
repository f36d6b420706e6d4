// What the plugin decides. This is the file to change.

import { allow, block, Plugin } from "hookwire";

export const plugin = new Plugin();

plugin.decide("pre_tool_call", (event) => {
  if (event.tool !== "terminal") return allow();
  // A guard that cannot tell must fail, so that the failure policy decides.
  const { command } = event.args;
  if (typeof command !== "string") throw new Error("the command is not text");

  const words = command.split(/\s+/);
  const isForced = words.includes("--force") || words.includes("-f");
  return words.includes("push") && isForced ? block("No forced pushes.") : allow();
});
