// What the plugin decides. This is the file to change.

/**
 * Why a tool call must not run, if it must not. It throws if it cannot tell.
 * @param {string} tool
 * @param {Record<string, unknown>} args
 * @returns {string | undefined}
 */
export function objection(tool, args) {
  if (tool !== "terminal") return undefined;
  if (typeof args.command !== "string") throw new TypeError("the command is not text");
  const words = args.command.split(/\s+/);
  const isForced = words.includes("--force") || words.includes("-f");
  return words.includes("push") && isForced ? "No forced pushes." : undefined;
}
