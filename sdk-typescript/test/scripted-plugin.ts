// The scripted test plugin of the conformance kit, which docs/conformance.md specifies.
//
// The kit's `stall_ms` blocks a thread, so the plugin uses worker threads. With the argument
// `--one-thread` it does not, and then passes only the cases that stall nothing.

import { setTimeout } from "node:timers/promises";
import { getEnvironmentData, setEnvironmentData } from "node:worker_threads";

import { addContext, type Answer, ask, block, Plugin, replace, Retry } from "hookwire";
import type { AnyEvent, Envelope } from "hookwire";

interface Script {
  sleep_ms?: number;
  stall_ms?: number;
  fail?: boolean;
  retry_once_ms?: number;
  note?: string;
  block?: string;
  ask?: string;
  context?: string;
  text?: string;
  dispatch?: string;
  set?: string;
  tell?: "notes" | "config";
}

/** The notes belong to the process, so they are in memory that all its threads share. */
class Notes {
  readonly #length: Int32Array;
  readonly #bytes: Buffer;

  constructor() {
    const memory =
      (getEnvironmentData("notes") as SharedArrayBuffer) ?? new SharedArrayBuffer(65536);
    setEnvironmentData("notes", memory);
    this.#length = new Int32Array(memory, 0, 1);
    this.#bytes = Buffer.from(memory, Int32Array.BYTES_PER_ELEMENT);
  }

  add(word: string): void {
    const start = Atomics.add(this.#length, 0, Buffer.byteLength(word) + 1);
    this.#bytes.write(`${word} `, start);
  }

  /** The kit asks only once the events that add notes have been answered. */
  take(): string {
    return this.#bytes.toString("utf8", 0, Atomics.exchange(this.#length, 0, 0)).trimEnd();
  }
}

const notes = new Notes();
const retried = new Set<string>();

/** Does what the script says before its answer, and returns the script. */
async function begin(event: Envelope): Promise<Script> {
  const script = (event.payload.script ?? {}) as Script;
  await setTimeout(script.sleep_ms ?? 0, undefined, { signal: event.signal });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, script.stall_ms ?? 0);
  if (script.fail) throw new Error("as scripted");
  if (script.retry_once_ms !== undefined && !retried.has(event.id)) {
    retried.add(event.id);
    throw new Retry("as scripted", { afterMs: script.retry_once_ms });
  }
  if (script.note !== undefined) notes.add(script.note);
  return script;
}

async function textOf(script: Script, event: Envelope): Promise<string | undefined> {
  return script.dispatch ? event.host.dispatchTool(script.dispatch, {}) : script.text;
}

async function follow(event: AnyEvent): Promise<Answer | undefined> {
  const script = await begin(event);
  if (script.block !== undefined) return block(script.block);
  if (script.ask !== undefined) return ask(script.ask);
  if (script.context !== undefined) return addContext(script.context);
  if (script.set !== undefined) return replace({ ...event.args, [script.set]: true });
  if (script.tell === "notes") return block(notes.take());
  if (script.tell === "config") return block(event.settings.config.word as string);
  const text = await textOf(script, event);
  return text === undefined ? undefined : replace(text);
}

new Plugin(process.argv.includes("--one-thread") ? {} : { workerModule: import.meta.url })
  .decide("*", follow)
  .observe("*", follow)
  .onGap(() => notes.add("gap"))
  .tool("scripted", "Follows a script.", { type: "object" }, async (event) => {
    return (await textOf(await begin(event), event)) ?? "";
  })
  .command("scripted", "Repeats its text.", (event) => event.text)
  .run();
