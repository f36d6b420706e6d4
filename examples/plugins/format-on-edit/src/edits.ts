// Which files a call of `write_file` or `patch` has left changed.

import { isAbsolute, sep } from "node:path";

import type { Json, JsonObject, TransformToolResult } from "hookwire";

/** Returns absolute paths, which may still hold `..` and symbolic links. */
export function editedFiles(event: TransformToolResult): string[] {
  if (!["write_file", "patch"].includes(event.tool) || event.status !== "ok") return [];

  // Only Hermes knows which folder its session is in, and so its result has the absolute paths.
  const reported = objectIn(event.result).files_modified;
  if (Array.isArray(reported)) {
    return reported.filter((path) => typeof path === "string").filter((path) => isAbsolute(path));
  }

  // A coding agent's own event has the session's folder.
  const { cwd } = objectIn(event.payload.host_payload);
  const { mode, patch, path } = event.args;
  const isPatch = event.tool === "patch" && mode === "patch" && typeof patch === "string";
  return (isPatch ? filesOfPatch(patch) : [path]).flatMap((named) => {
    if (typeof named !== "string") return [];
    if (isAbsolute(named)) return [named];
    // `join` would drop a `..` that follows a symbolic link, and so name another file.
    return typeof cwd === "string" && isAbsolute(cwd) ? [cwd + sep + named] : [];
  });
}

/** A patch names each file in a line such as `*** Update File: PATH`. */
function filesOfPatch(patch: string): string[] {
  const headers = patch.matchAll(/^\*\*\* (?:Add File|Update File|Move to):(.*)$/gm);
  return Array.from(headers, ([, path = ""]) => path.trim());
}

/** Returns the object that `value` is or has as JSON text, or else an empty one. */
function objectIn(value: Json | undefined): JsonObject {
  try {
    const parsed: Json | undefined = typeof value === "string" ? JSON.parse(value) : value;
    return typeof parsed === "object" && parsed !== null && !Array.isArray(parsed) ? parsed : {};
  } catch {
    // Most hosts' results are plain text.
    return {};
  }
}
