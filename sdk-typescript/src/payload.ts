// Reads a payload's fields, each only when a handler asks for it. No error quotes a value.

import { RECORDS } from "./generated/catalogue.js";
import { isObject, type Json, typeOf } from "./json.js";

/** The name of the field behind each member, and the field's type in the catalogue. */
export type Members = Record<string, readonly [field: string, type: string]>;

interface FieldType {
  wanted: string;
  fits(value: Json): boolean;
  empty(): Json;
}

const isText = (value: Json) => typeof value === "string";

const OBJECT: FieldType = { wanted: "an object", fits: isObject, empty: () => ({}) };

const TYPES: Record<string, FieldType> = {
  text: { wanted: "a string", fits: isText, empty: () => "" },
  integer: { wanted: "an integer", fits: Number.isInteger, empty: () => 0 },
  number: { wanted: "a number", fits: (value) => typeof value === "number", empty: () => 0 },
  boolean: { wanted: "a boolean", fits: (value) => typeof value === "boolean", empty: () => false },
  object: OBJECT,
  list: { wanted: "a list", fits: Array.isArray, empty: () => [] },
  texts: {
    wanted: "a list of strings",
    fits: (value) => Array.isArray(value) && value.every(isText),
    empty: () => [],
  },
  any: { wanted: "any value", fits: () => true, empty: () => null },
};

/** Returns a field's value as its type. A field that is absent or null gives the empty value. */
export function typed(value: Json | undefined, field: string, type: string): Json {
  // Any other type is a record, which is an object with typed members.
  const { wanted, fits, empty } = TYPES[type] ?? OBJECT;
  const present = value ?? empty();
  if (!fits(present)) {
    throw new Error(`cannot read the event's \`${field}\`: it is ${typeOf(value)}, not ${wanted}`);
  }

  const members = RECORDS[type];
  if (!members || !isObject(present)) return present;
  return Object.fromEntries(
    Object.entries(members).map(([member, [inner, innerType]]) => [
      member,
      typed(present[inner], `${field}.${inner}`, innerType),
    ]),
  );
}

const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Returns the JSON text of a field. */
export function decodeField(bytes: Uint8Array, field: string): string {
  try {
    return UTF8.decode(bytes);
  } catch {
    throw new Error(`cannot read the event's \`${field}\`: it is not UTF-8`);
  }
}

/**
 * Returns an object with the keys of `fields`, whose values `read` makes on first use. One field
 * that is huge or unreadable then costs nothing to a handler that does not look at it.
 */
export function lazily<T>(
  fields: Record<string, Uint8Array>,
  read: (bytes: Uint8Array, field: string) => T,
): Readonly<Record<string, T | undefined>> {
  // Without a prototype, a field such as "constructor" is absent like any other.
  const values: Record<string, T> = Object.create(null);
  for (const [field, bytes] of Object.entries(fields)) {
    let value: T | undefined;
    Object.defineProperty(values, field, {
      enumerable: true,
      get: () => (value ??= read(bytes, field)),
    });
  }
  return values;
}
