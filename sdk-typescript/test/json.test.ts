import assert from "node:assert/strict";
import { test } from "node:test";

import { writeJson } from "../dist/json.js";

function rewrite(text: string, change: (value: any) => unknown): string {
  return writeJson(change(JSON.parse(text)), text);
}

test("untouched numbers keep their text at any depth", () => {
  const text =
    '{"a":9007199254740993,"b":[3.0,{"c":1e999}],"d":-0,"e":1E+2,"f":0.10000000000000001}';
  assert.equal(
    rewrite(text, (value) => ({ ...value, x: 1 })),
    `${text.slice(0, -1)},"x":1}`,
  );
});

test("a changed or new number gets no other number's text", () => {
  assert.equal(
    rewrite('{"a":3.0,"b":4.0}', (value) => ({ ...value, b: 3, c: 3 })),
    '{"a":3.0,"b":3,"c":3}',
  );
});

test("strings and keys that look like numbers are not taken for them", () => {
  const text = String.raw`{"1.0" : "2.0", "q\"3": "\\", "n": 2.0, "__proto__": 5.0}`;
  const expected = String.raw`{"1.0":2,"q\"3":"\\","n":2.0,"__proto__":5.0}`;
  assert.equal(
    rewrite(text, (value) => ({ ...value, "1.0": 2 })),
    expected,
  );
});

test("numbers that move keep their text", () => {
  assert.equal(
    rewrite('[{"n":1.0},{"n":2.0}]', (list) => list.slice(1)),
    '[{"n":2.0}]',
  );
  assert.equal(
    rewrite("[1.0,2.0]", (list) => [0, ...list]),
    "[0,1.0,2.0]",
  );
  assert.equal(
    rewrite('{"a":9007199254740993}', ({ a }) => ({ b: a })),
    '{"b":9007199254740993}',
  );
});

test("a moved number that rounds like another is an error, and never the other", () => {
  const text = "[9007199254740992,9007199254740993]";
  assert.throws(() => rewrite(text, (list) => list.slice(1)), /give it as a bigint/);
  assert.equal(
    rewrite(text, (list) => [...list, 2n ** 64n]),
    `${text.slice(0, -1)},18446744073709551616]`,
  );
});

test("other values are written as JSON.stringify writes them", () => {
  const value = { date: new Date(0), gone: undefined, list: [undefined, null], text: "\ud800\n" };
  assert.equal(writeJson(value, "not JSON"), JSON.stringify(value));
});

test("a value that JSON lacks is an error", () => {
  const cycle: unknown[] = [];
  cycle.push(cycle);
  for (const value of [undefined, [NaN], Infinity, new Map(), () => 1, Promise.resolve(), cycle]) {
    assert.throws(() => writeJson(value), /JSON has no form|promise|nests more than 100/);
  }
});

test("a value may nest exactly as deep as the broker allows", () => {
  const nested = (depth: number) => "[".repeat(depth) + "]".repeat(depth);
  assert.equal(writeJson(JSON.parse(nested(100))), nested(100));
  assert.throws(() => writeJson(JSON.parse(nested(101))), /nests/);
});

test("a long string of escapes does not overflow the stack", () => {
  const text = `{"s":"${"\\n".repeat(4_000_000)}","n":3.0}`;
  assert.equal(
    rewrite(text, ({ n }) => ({ n })),
    '{"n":3.0}',
  );
});
