// What a user does: the three installs, the manual's examples, the template and the example plugin.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test, type TestContext } from "node:test";

import { ROOT, shell, temporaryFolder } from "./programs.js";

const PAGE = readFileSync(join(ROOT, "docs/typescript.md"), "utf8");
const TEMPLATE = "broker/templates/sdk/typescript";
const KIT = "hookwire conformance --start-within 60s --patience 60s";

/** The text of each of the page's code blocks, by its label. */
const BLOCKS = new Map(
  Array.from(PAGE.matchAll(/^```(.+)\n([^]*?)^```/gm), ([, label = "", text = ""]) => [
    label,
    text,
  ]),
);

/** Copies a folder as the working tree has it, without what git ignores. */
function copy(folder: string, to: string): void {
  const cwd = join(ROOT, folder);
  const listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
  for (const file of execFileSync("git", listing, { cwd, encoding: "utf8" }).split("\0")) {
    if (!file || !existsSync(join(cwd, file))) continue;
    cpSync(join(cwd, file), join(to, file), { recursive: true, verbatimSymlinks: true });
  }
}

/** Runs `script` while a broker serves `plugins`, which is a part of a configuration. */
function withBroker(t: TestContext, folder: string, plugins: string, name: string, script: string) {
  const config = `version: 1\n${plugins}\nprofiles: {default: {plugins: [${name}]}}\n`;
  writeFileSync(join(folder, "hookwire.yaml"), config);
  const serving = `"$HOOKWIRE" serve & trap 'kill $!; wait' EXIT\nhookwire status --wait 60s\n`;
  return shell(t, serving + script, folder, { HOOKWIRE_HOME: folder });
}

function emit(hook: string, payload: object): string {
  return `hookwire emit ${hook} --profile default --payload '${JSON.stringify(payload)}'`;
}

/** Installs a copy of a project by its manifest, and runs its tests. */
async function install(t: TestContext, source: string) {
  const folder = temporaryFolder(t);
  copy(source, folder);
  const manifest = readFileSync(join(folder, "hookwire-plugin.yaml"), "utf8");
  const valueOf = (key: string) => new RegExp(`^${key}: (.*)`, "m").exec(manifest)?.[1] ?? "";
  // The command `hookwire sdk` would write the SDK that it was built with, and not this one.
  copy("sdk-typescript", join(folder, "hookwire-sdk"));
  const steps = valueOf("install").replace("hookwire sdk typescript && ", "");
  const printed = await shell(t, `${steps}\nnpm test`, folder);
  assert.match(printed, /pass [1-9]\d*\n.* fail 0\n.* cancelled 0\n.* skipped 0\n/);
  return { folder, command: valueOf("command") };
}

test("the repository's package.json agrees with the SDK's", () => {
  const read = (file: string) => JSON.parse(readFileSync(join(ROOT, file), "utf8"));
  const [outer, inner] = [read("package.json"), read("sdk-typescript/package.json")];
  for (const key of ["name", "version", "engines", "dependencies", "devDependencies"]) {
    assert.deepEqual(outer[key], inner[key], key);
  }
  assert.deepEqual(Object.keys(outer.exports), Object.keys(inner.exports));
  assert.doesNotMatch(JSON.stringify(read("sdk-typescript/package-lock.json")), /"resolved"/);
});

test("the README has the manual's first example", () => {
  const readme = readFileSync(join(ROOT, "sdk-typescript/README.md"), "utf8");
  assert.ok(readme.includes(`\`\`\`js\n${BLOCKS.get("js guard.mjs")}\`\`\``));
});

for (const way of ["checkout", "archive", "git"]) {
  test(`the manual's examples work after an install by its block "${way}"`, async (t) => {
    const [CHECKOUT, project] = [temporaryFolder(t), temporaryFolder(t)];
    copy(
      way === "git" ? "." : "sdk-typescript",
      join(CHECKOUT, way === "git" ? "" : "sdk-typescript"),
    );
    const commit =
      "git init -q; git add .; git -c user.name=test -c user.email=test commit -qm test";
    if (way === "git") await shell(t, commit, CHECKOUT);
    writeFileSync(join(project, "package.json"), '{"type": "module"}');
    await shell(t, BLOCKS.get(`sh ${way}`) ?? "false", project, { CHECKOUT });

    mkdirSync(join(project, "src"));
    for (const [label, text] of BLOCKS) {
      const [language, file = ""] = label.split(" ");
      if (language === "js") writeFileSync(join(project, file), text);
      if (language === "ts") writeFileSync(join(project, "src", file), text);
    }
    cpSync(join(ROOT, TEMPLATE, "tsconfig.json"), join(project, "tsconfig.json"));
    const modules = join(ROOT, "sdk-typescript/node_modules");
    const script = `"${modules}/.bin/tsc" --typeRoots "${modules}/@types" --skipLibCheck false
      node --test dist/plugin.test.js
      ${KIT} --only replies/an-observed-event -- node dist/blocking.js`;
    assert.match(await shell(t, script, project), /pass 2\n[^]*^1 passed, 0 failed, 0 skipped/m);

    const call = { tool_name: "terminal", args: { command: "git push --force" } };
    // The page's deadline is one that a busy machine might not keep.
    const plugins = BLOCKS.get("yaml")?.replace("veto", "{role: veto, deadline: 5s}") ?? "";
    const printed = await withBroker(t, project, plugins, "guard", emit("pre_tool_call", call));
    assert.match(printed, /No forced pushes\./);
  });
}

test("the template builds, passes its tests, and answers the kit", async (t) => {
  const { folder, command } = await install(t, TEMPLATE);
  const printed = await shell(
    t,
    `${KIT} --only payloads -- ${command.replace(/[[\],]/g, "")}`,
    folder,
  );
  assert.match(printed, /^[1-9]\d* passed, 0 failed, 0 skipped/m);
});

test("the example plugin passes its tests, and formats a file for a real broker", async (t) => {
  const { folder, command } = await install(t, "examples/plugins/format-on-edit");
  const path = join(folder, "words.txt");
  writeFileSync(path, "b\na\n");
  const plugins = `plugins:
  format:
    command: ${command}
    hooks: {transform_tool_result: {role: transform, deadline: 5s}}
    config: {formatters: [{endings: [.txt], command: [sh, -c, 'sort -o "$0" "$0"']}]}`;
  const result = { tool_name: "write_file", args: { path }, result: "Done.", status: "ok" };
  await withBroker(t, folder, plugins, "format", emit("transform_tool_result", result));
  assert.equal(readFileSync(path, "utf8"), "a\nb\n");
});
