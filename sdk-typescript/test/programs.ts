// Temporary folders, and the programs that tests run in them.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { fileURLToPath } from "node:url";

export const BUILD = dirname(fileURLToPath(import.meta.url));
export const ROOT = join(BUILD, "../..");

export function temporaryFolder(t: TestContext): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "hookwire-ts-")));
  t.after(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

/** Starts a program, which is killed when the test ends. `ended` has its status and its output. */
export function start(
  t: TestContext,
  [program, ...args]: [string, ...string[]],
  env: Record<string, string> = {},
  cwd = BUILD,
) {
  // The first of these would make a nested `node --test` report to this test's runner.
  const isInherited = ([name]: [string, unknown]) => !/^(NODE_TEST_CONTEXT|HOOKWIRE_)/.test(name);
  const inherited = Object.fromEntries(Object.entries(process.env).filter(isInherited));
  const PATH = `${dirname(process.execPath)}:${process.env.PATH}`;
  const child = spawn(program, args, { cwd, env: { ...inherited, PATH, ...env } });
  t.after(() => void child.kill("SIGKILL"));
  const ended = Promise.all([once(child, "exit"), text(child.stdout), text(child.stderr)]).then(
    ([[status], stdout, stderr]) => ({ status, output: stdout + stderr }),
  );
  return { child, ended };
}

/** Runs a script in which each command must succeed, and returns what it printed. */
export async function shell(
  t: TestContext,
  script: string,
  cwd: string,
  env: Record<string, string> = {},
): Promise<string> {
  const prelude = 'hookwire() { "$HOOKWIRE" "$@"; }\n';
  const { status, output } = await start(t, ["bash", "-ec", prelude + script], env, cwd).ended;
  assert.equal(status, 0, `${script}\n${output}`);
  return output;
}
