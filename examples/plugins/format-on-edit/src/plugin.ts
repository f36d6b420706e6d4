// Runs the configured formatter on each file that the agent has just written or patched.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { realpath, stat } from "node:fs/promises";
import { dirname, isAbsolute, sep } from "node:path";

import { Plugin } from "hookwire";

import { editedFiles } from "./edits.js";
import { type Formatter, readSettings } from "./settings.js";

export const plugin = new Plugin({ maxConcurrentCalls: 16 });

plugin.onProfile((profile) => readSettings(profile.config));

plugin.decide("transform_tool_result", async (event) => {
  if (event.call?.dryRun) return;
  const { formatters, project = event.source.cwd } = readSettings(event.settings.config);
  const edited = editedFiles(event);
  if (edited.length === 0) return;

  const root = isAbsolute(project) ? await existing(project) : undefined;
  // A host that runs as a service is often in `/`, which would make every file the project's.
  if (root === undefined || root === dirname(root)) {
    return event.settings.reportWarning("the project's folder is not known; set `project`");
  }

  const failures: (string | undefined)[] = [];
  for (const file of new Set(await Promise.all(edited.map(existing)))) {
    if (!file?.startsWith(root + sep) || !(await stat(file)).isFile()) continue;
    const formatter = formatters.find(({ endings }) => endings.some((end) => file.endsWith(end)));
    if (formatter) failures.push(await format(file, formatter, root, event.signal));
  }
  if (failures.length > 0) event.settings.reportWarning(failures.find(Boolean));
});

/** Returns a path without symbolic links, or nothing if it leads to no file that can be reached. */
function existing(path: string): Promise<string | undefined> {
  return realpath(path).catch(() => undefined);
}

/** Returns a warning if the formatter fails. Its output is dropped, since that quotes the file. */
async function format(
  file: string,
  { command: [program, ...args] }: Formatter,
  cwd: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  signal.throwIfAborted();
  // No shell reads the path, and an absolute path cannot be taken for an option.
  const child = spawn(program, [...args, file], { cwd, signal, stdio: "ignore" });
  try {
    const [status] = await once(child, "exit");
    return status === 0
      ? undefined
      : "a formatter failed; run it on the last edited file to see why";
  } catch {
    signal.throwIfAborted();
    return "a formatter could not be started; check each `command`, and the broker's PATH";
  }
}
