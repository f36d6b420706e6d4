// Callbacks: what a handler asks of the host that sent its event.

import { type Json, type JsonObject, parseJson, writeJson } from "./json.js";

/** The options of each callback. */
export interface CallbackOptions {
  /** Cancels the callback. The default is the event's `signal`. */
  signal?: AbortSignal;
}

/** A request to the profile's model, with options such as `max_tokens`. */
export interface LlmRequest extends JsonObject {
  messages: JsonObject[];
}

/** The model's response, which also has members such as `model` and `usage`. */
export interface LlmResult extends JsonObject {
  text: string;
}

/**
 * Makes a callback about one event. The arguments and the result are JSON text.
 * @internal
 */
export type CallBack = (kind: string, json: string, signal?: AbortSignal) => Promise<string>;

/**
 * The process that sent an event, working for that event's profile. Each method needs its name in
 * the plugin's `callbacks`, runs at most once, and rejects with a `HostError` if it fails.
 */
export class Host {
  readonly #callBack: CallBack;
  readonly #originalArgs: () => string | undefined;

  /** @internal */
  constructor(callBack: CallBack, originalArgs: () => string | undefined) {
    this.#callBack = callBack;
    this.#originalArgs = originalArgs;
  }

  /**
   * Has the host run one of its tools, and returns what the model would read. The call passes the
   * profile's guards, this plugin among them.
   */
  async dispatchTool(name: string, args: object, options?: CallbackOptions): Promise<string> {
    // Arguments that are passed on from the event keep their numbers, as in a replacement.
    const json = `{"name":${writeJson(name)},"args":${writeJson(args, this.#originalArgs())}}`;
    const text = await this.#callBack("dispatch_tool", json, options?.signal);
    const result = parseJson(text, "the tool's result");
    return typeof result === "string" ? result : text;
  }

  /** Asks the profile's model. */
  async llm(request: LlmRequest, options?: CallbackOptions): Promise<LlmResult> {
    return (await this.#call("llm", request, options)) as LlmResult;
  }

  /** Puts a user's message into the conversation. Returns whether the host took it. */
  async injectMessage(content: string, options?: CallbackOptions): Promise<boolean> {
    return (await this.#call("inject_message", { content, role: "user" }, options)) === true;
  }

  /** Gives the event's turn a score, which the profile's observers get as `on_score`. */
  async score(
    name: string,
    value: number | boolean | string,
    options?: CallbackOptions & { comment?: string },
  ): Promise<void> {
    await this.#call("score", { name, value, comment: options?.comment }, options);
  }

  /** Attaches a note to the event's turn. A note needs the same grant as a score. */
  async note(text: string, options?: CallbackOptions): Promise<void> {
    await this.#call("score", { name: "note", comment: text }, options);
  }

  async #call(kind: string, args: JsonObject, options: CallbackOptions | undefined): Promise<Json> {
    const text = await this.#callBack(kind, writeJson(args), options?.signal);
    return parseJson(text, "the callback's result");
  }
}
