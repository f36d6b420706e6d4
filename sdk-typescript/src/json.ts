// JSON values, and the writing of a replacement that keeps the text of its untouched numbers.
//
// A handler gets plain numbers, so 3.0 has become 3 and 9007199254740993 has been rounded. The
// writer therefore looks each number up in the text that the replacement stands for.

/** A value that `JSON.parse` can return. */
export type Json = null | boolean | number | string | Json[] | JsonObject;

/** A JSON object. A key that the object lacks reads as `undefined`. */
export interface JsonObject {
  [key: string]: Json | undefined;
}

/** The broker refuses a value that nests deeper. */
const MAX_DEPTH = 100;

/** Whether `value` is an object, and neither null nor a list. */
export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Names a value's type for an error, which must not quote the value. */
export function typeOf(value: unknown): string {
  if (value === null || value === undefined) return String(value);
  if (Array.isArray(value)) return "a list";
  return typeof value === "object" ? "an object" : `a ${typeof value}`;
}

/** Parses JSON text. Unlike the errors of `JSON.parse`, the error quotes none of the text. */
export function parseJson(text: string, subject: string): Json {
  try {
    return JSON.parse(text) as Json;
  } catch {
    throw new Error(`cannot read ${subject}: it is not JSON`);
  }
}

/**
 * Writes `value` as `JSON.stringify` does, but gives each number the text that it has in
 * `original`. A bigint is written as a number, and a value that JSON lacks is an error.
 */
export function writeJson(value: unknown, original = "null"): string {
  if (typeof value === "string") return JSON.stringify(value);
  const outline = outlineOf(original);
  const everywhere = new Spellings(outline);

  /** `place` is the outline at the value's own place, and `list` covers the list around it. */
  function write(given: unknown, place: Json | undefined, depth: number, list?: Spellings): string {
    const item = hasToJson(given) ? given.toJSON() : given;
    if (typeof item === "number") return writeNumber(item, place, everywhere, list);
    if (typeof item === "bigint") return String(item);
    if (item === null || typeof item === "string" || typeof item === "boolean") {
      return JSON.stringify(item);
    }
    if (typeof item !== "object" || item instanceof Map || item instanceof Set) {
      throw new Error("JSON has no form for undefined, a function, a symbol, a Map or a Set");
    }
    if (item instanceof Promise) throw new Error("the value holds a promise; await it first");
    if (depth === MAX_DEPTH) throw new Error(`the value nests more than ${MAX_DEPTH} deep`);

    if (Array.isArray(item)) {
      const before = Array.isArray(place) ? place : [];
      const around = before.length > 0 ? new Spellings(before) : list;
      // Once a list has lost items, an index no longer says which item is which.
      const places = item.length < before.length ? [] : before;
      const items = Array.from(item, (each, i) =>
        write(each ?? null, places[i], depth + 1, around),
      );
      return `[${items.join(",")}]`;
    }
    const members: string[] = [];
    for (const [key, member] of Object.entries(item)) {
      if (member === undefined) continue;
      const before = isObject(place) && Object.hasOwn(place, key) ? place[key] : undefined;
      members.push(`${JSON.stringify(key)}:${write(member, before, depth + 1, list)}`);
    }
    return `{${members.join(",")}}`;
  }

  return write(value, outline, 0);
}

function hasToJson(value: unknown): value is { toJSON(): unknown } {
  return typeof (value as { toJSON?: unknown } | null | undefined)?.toJSON === "function";
}

function writeNumber(
  number: number,
  place: Json | undefined,
  everywhere: Spellings,
  list: Spellings | undefined,
): string {
  if (typeof place === "string" && Object.is(Number(place), number)) return place;

  // The number is new, or has moved. A small one is looked for only in its own list, since an
  // equal number elsewhere may be chance. A large one would lose digits, wherever it came from.
  const isLarge = Math.abs(number) > Number.MAX_SAFE_INTEGER;
  const [text, other] = (isLarge ? everywhere : list)?.of(number) ?? [];
  if (text !== undefined && other === undefined) return text;
  if (isLarge && other !== undefined) {
    throw new Error("a large number has moved, and rounds like another; give it as a bigint");
  }
  if (!Number.isFinite(number)) throw new Error("JSON has no form for NaN or Infinity");
  return JSON.stringify(number);
}

/**
 * Returns the lists and objects of JSON text, in which each number has become a string with the
 * number's text, and each string has become null. Text that is not JSON has no outline.
 */
function outlineOf(text: string): Json {
  const token = /"|-?\d[\d.eE+-]*/g;
  const colon = /\s*:/y;
  let outline = "";
  let copied = 0;
  for (let match = token.exec(text); match; match = token.exec(text)) {
    const isString = match[0] === '"';
    if (isString) {
      token.lastIndex = colon.lastIndex = endOfString(text, match.index);
      const isKey = colon.test(text);
      if (isKey) continue;
    }
    outline += text.slice(copied, match.index) + (isString ? "null" : `"${match[0]}"`);
    copied = token.lastIndex;
  }
  try {
    return JSON.parse(outline + text.slice(copied)) as Json;
  } catch {
    return null;
  }
}

/** A regular expression for a whole string would overflow its stack on a long one. */
function endOfString(text: string, start: number): number {
  let index = start + 1;
  while (index < text.length && text[index] !== '"') index += text[index] === "\\" ? 2 : 1;
  return index + 1;
}

/** The texts that the numbers within an outline have, gathered when they are first needed. */
class Spellings {
  readonly #unread: (Json | undefined)[];
  readonly #byNumber = new Map<number, Set<string>>();

  constructor(outline: Json) {
    this.#unread = [outline];
  }

  of(number: number): Iterable<string> {
    while (this.#unread.length > 0) {
      const part = this.#unread.pop();
      if (typeof part === "string") {
        const texts = this.#byNumber.get(Number(part)) ?? new Set();
        this.#byNumber.set(Number(part), texts.add(part));
      } else if (typeof part === "object" && part !== null) {
        for (const inner of Object.values(part)) this.#unread.push(inner);
      }
    }
    return this.#byNumber.get(number) ?? [];
  }
}
