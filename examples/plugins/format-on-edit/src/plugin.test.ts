import assert from "node:assert/strict";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test, type TestContext } from "node:test";

import { type CallOptions, Harness } from "hookwire/testing";

import { plugin } from "./plugin.js";

/** A formatter that adds a mark to the file, so that a second run would show. */
const MARK = ["sh", "-c", 'printf " formatted" >> "$1"', "sh"];

/** Makes a project in a temporary folder, in which each of `files` has the text "text". */
function setUp(t: TestContext, files: string[], settings: object = {}) {
  const folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "format-on-edit-")));
  t.after(() => fs.rmSync(folder, { recursive: true }));
  const project = join(folder, "project");
  fs.mkdirSync(project);
  for (const file of files) {
    fs.mkdirSync(dirname(join(project, file)), { recursive: true });
    fs.writeFileSync(join(project, file), "text");
  }
  const config = { formatters: [{ endings: [".py"], command: MARK }], ...settings };
  const harness = new Harness(plugin, { config });
  const edit = (payload: object, options: CallOptions = {}) =>
    harness.decide(
      "transform_tool_result",
      { tool_name: "write_file", status: "ok", host_payload: { cwd: project }, ...payload },
      { source: { cwd: project }, ...options },
    );
  const formatted = () =>
    files.filter((file) => fs.readFileSync(join(project, file), "utf8") === "text formatted");
  return { project, harness, edit, formatted };
}

test("a written file is formatted if its ending is listed, and the result is left alone", async (t) => {
  const { project, edit, formatted } = setUp(t, ["a.py", "b.py", "c.txt"]);
  const { verdict, value } = await edit({ args: { path: join(project, "a.py") }, result: "Done." });
  await edit({ args: { path: "c.txt" } });
  assert.deepEqual([verdict, value], ["allow", undefined]);
  assert.deepEqual(formatted(), ["a.py"]);
});

test("each file of a patch is formatted once", async (t) => {
  const { edit, formatted } = setUp(t, ["new.py", "old.py", "moved.py", "quoted.py"]);
  const patch = [
    "*** Add File: new.py",
    "+*** Update File: quoted.py",
    "*** Update File: old.py",
    "*** Update File: ./old.py",
    "*** Update File: gone.py",
    "*** Move to: moved.py",
  ].join("\r\n");
  await edit({ tool_name: "patch", args: { mode: "patch", patch } });
  assert.deepEqual(formatted(), ["new.py", "old.py", "moved.py"]);
});

test("in Hermes the result says which file a relative path meant", async (t) => {
  const { project, edit, formatted } = setUp(t, ["a.py", "sub/a.py"]);
  const result = JSON.stringify({ files_modified: [join(project, "sub/a.py")] });
  await edit({ args: { path: "a.py" }, result, host_payload: undefined });
  await edit({ args: { path: "a.py" }, result: "{}", host_payload: undefined });
  assert.deepEqual(formatted(), ["sub/a.py"]);
});

test("a path is neither run nor taken for an option", async (t) => {
  const files = ["--help.py", "a b; echo $(echo c).py"];
  const command = ["sh", "-c", 'case $1 in /*) printf " formatted" >> "$1";; esac', "sh"];
  const { edit, formatted } = setUp(t, files, { formatters: [{ endings: [".py"], command }] });
  for (const path of files) await edit({ args: { path } });
  assert.deepEqual(formatted(), files);
});

test("nothing outside the project is formatted, also through a link", async (t) => {
  const { project, edit, formatted } = setUp(t, ["../outside.py", "../project-2/a.py"]);
  fs.symlinkSync("../outside.py", join(project, "link.py"));
  fs.symlinkSync("../project-2", join(project, "folder"));
  for (const path of ["../outside.py", "link.py", "folder/a.py", `${project}-2/a.py`]) {
    await edit({ args: { path } });
    assert.deepEqual(formatted(), [], path);
  }
});

test("a host in the root folder has no project", async (t) => {
  const { harness, edit, formatted } = setUp(t, ["a.py"]);
  await edit({ args: { path: "a.py" } }, { source: { cwd: "/" } });
  assert.deepEqual(formatted(), []);
  assert.match(harness.warning ?? "", /set `project`/);
});

test("a failed edit, a dry run and another tool format nothing", async (t) => {
  const { edit, formatted } = setUp(t, ["a.py", "b.py", "c.py"]);
  await edit({ args: { path: "a.py" }, status: "error" });
  await edit({ args: { path: "b.py" } }, { dryRun: true });
  await edit({ args: { path: "c.py" }, tool_name: "read_file" });
  assert.deepEqual(formatted(), []);
});

test("a formatter's failure is a warning until a formatter succeeds", async (t) => {
  const formatters = [
    { endings: [".go"], command: ["./no-such-formatter"] },
    { endings: [".rs"], command: ["false"] },
    { endings: [".py"], command: MARK },
  ];
  const { harness, edit } = setUp(t, ["a.go", "a.rs", "a.py"], { formatters });
  await edit({ args: { path: "a.go" } });
  assert.match(harness.warning ?? "", /could not be started/);
  await edit({ args: { path: "a.rs" } });
  assert.match(harness.warning ?? "", /a formatter failed/);
  await edit({ args: { path: "a.py" } });
  assert.equal(harness.warning, undefined);
});

test("wrong settings are a problem before the first event", () => {
  const harness = new Harness(plugin, { config: { formatters: [{ endings: [".py"] }] } });
  harness.welcome();
  assert.match(harness.problem ?? "", /give `formatters`/);
});
