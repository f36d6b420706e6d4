// The class with which a program declares its handlers, and starts to serve them.

import { create } from "@bufbuild/protobuf";

import { type Answer, replace } from "./answer.js";
import type { CommandEvent, EventOf, Gap, HookName, SubcommandEvent, ToolEvent } from "./event.js";
import {
  CommandSchema,
  InvocationKind,
  ProvisionsSchema,
  SkillSchema,
  ToolSchema,
} from "./generated/hookwire/v1/event_pb.js";
import { type EventHandler, Handlers, invocationKey, type LifecycleHandlers } from "./handlers.js";
import { isObject, typeOf, writeJson } from "./json.js";
import type { Profile } from "./profile.js";
import { runProcess, serve } from "./transport/serve.js";

/** The most deliveries that the broker leaves unanswered on one stream. */
const MAX_IN_FLIGHT = 4096;

type Awaitable<T> = T | PromiseLike<T>;

export interface PluginOptions {
  /**
   * How many calls may run at once, from 1 to 4096. The default is 1024. The rest wait in the
   * broker, within their deadlines. Invocations have a limit of the same size.
   */
  maxConcurrentCalls?: number;
  /**
   * Lets the observed events of different profiles run concurrently. Each profile's events still
   * run one at a time, in order.
   */
  observeProfilesConcurrently?: boolean;
  /**
   * Runs the observers in one worker thread, and the tools and commands in another, so that those
   * may block without holding up a call. Give `import.meta.url` of the module that calls `run`.
   * Each thread loads that module anew, and so shares none of its variables.
   */
  workerModule?: string | URL;
  /**
   * For a plugin that runs other people's code: the hooks which that code has registered, and what
   * it has registered that has no effect here.
   */
  registration?: { hooks: string[]; ignored?: string[] };
}

export interface ServeOptions {
  /** Tells the plugin to stop, as SIGTERM does for `run`. */
  signal?: AbortSignal;
  /** The variables that say how to meet the broker. The default is `process.env`. */
  env?: Readonly<Record<string, string | undefined>>;
}

/** What a subcommand prints, and the status with which the host then exits. */
export interface SubcommandResult {
  stdout?: string;
  stderr?: string;
  exitCode?: number;
}

/**
 * A plugin: handlers by hook. The broker's configuration says which of them are called, and with
 * what powers. A handler may be `async`, and one that throws fails only its own event.
 */
export class Plugin {
  /** @internal */
  readonly handlers = new Handlers();
  /** @internal */
  readonly provisions = create(ProvisionsSchema);
  /** @internal */
  readonly options: PluginOptions;
  #hasStarted = false;

  constructor(options: PluginOptions = {}) {
    const { maxConcurrentCalls: calls = 1 } = options;
    if (!Number.isInteger(calls) || calls < 1 || calls > MAX_IN_FLIGHT) {
      throw new Error(`\`maxConcurrentCalls\` must be a whole number from 1 to ${MAX_IN_FLIGHT}`);
    }
    this.options = { ...options };
  }

  /**
   * Answers calls on `hook`: vetoes, transforms and tracking. Returning nothing allows. `"*"` takes
   * the hooks that have no handler of their own. A call that finds no handler fails, so that a
   * guard cannot vanish through a misspelt name.
   */
  decide<Hook extends HookName>(
    hook: Hook,
    handler: (event: EventOf<Hook>) => Awaitable<Answer | void>,
  ): this {
    return this.#add(this.handlers.deciders, hook, handler, `decides \`${hook}\``);
  }

  /**
   * Sees the observed events of `hook`, one at a time and in order. `"*"` takes all other hooks. An
   * event is acknowledged when the handler returns. To get it again later, throw a `Retry`.
   */
  observe<Hook extends HookName>(hook: Hook, handler: (event: EventOf<Hook>) => unknown): this {
    return this.#add(this.handlers.observers, hook, handler, `observes \`${hook}\``);
  }

  /** Sees the gaps, which stand where observed events are missing. By default a gap is logged. */
  onGap(handler: (gap: Gap) => unknown): this {
    return this.#set("onGap", handler);
  }

  /**
   * Sees each profile before its first event, and again on each lane, after a reconnect, and when
   * its settings change. What the handler throws is reported as the profile's problem. Events do
   * not wait for a promise that the handler returns.
   */
  onProfile(handler: (profile: Profile) => void): this {
    return this.#set("onProfile", handler);
  }

  /** Sees, on each lane, each profile that the broker has taken away from this process. */
  onProfileRemoved(handler: (profile: Profile) => void): this {
    return this.#set("onProfileRemoved", handler);
  }

  /**
   * Runs after the last observed event, when the broker drains the plugin. An event that is still
   * held when the handler returns stays unacknowledged.
   */
  onDrain(handler: () => unknown): this {
    return this.#set("onDrain", handler);
  }

  /**
   * Offers the model a tool. `parameters` is the JSON Schema of `event.args`. The model reads the
   * handler's string as it is, any other value as JSON, or else the error's message.
   */
  tool(
    name: string,
    description: string,
    parameters: object,
    handler: (event: ToolEvent) => unknown,
  ): this {
    const schema = writeJson({ description, parameters });
    this.#provide(InvocationKind.TOOL, name, handler, (result) => result ?? null);
    this.provisions.tools.push(create(ToolSchema, { name, schema }));
    return this;
  }

  /** Offers a human the command `/name`. The human reads the handler's text. */
  command(
    name: string,
    description: string,
    handler: (event: CommandEvent) => Awaitable<string | void>,
  ): this {
    this.#provide(InvocationKind.COMMAND, name, handler, commandValue);
    this.provisions.commands.push(create(CommandSchema, { name, description }));
    return this;
  }

  /** Adds a subcommand to the host's command line. The host prints the handler's text. */
  subcommand(
    name: string,
    description: string,
    handler: (event: SubcommandEvent) => Awaitable<string | SubcommandResult | void>,
  ): this {
    this.#provide(InvocationKind.SUBCOMMAND, name, handler, subcommandValue);
    this.provisions.subcommands.push(create(CommandSchema, { name, description }));
    return this;
  }

  /** Offers instructions that the model may look up. `content` is the text of a SKILL.md. */
  skill(name: string, description: string, content: string): this {
    const isTaken = this.provisions.skills.some((skill) => skill.name === name);
    this.#checkNew(isTaken, `the skill \`${name}\``);
    this.provisions.skills.push(create(SkillSchema, { name, description, content }));
    return this;
  }

  /**
   * Serves as the environment says, until SIGTERM or SIGINT, and then ends the process. With
   * `HOOKWIRE_LISTEN` the plugin is a server that brokers dial, and otherwise it dials
   * `HOOKWIRE_ADDRESS`. If the plugin cannot serve, it prints why and exits with 1.
   */
  run(): void {
    runProcess((signal) => this.serve({ signal }));
  }

  /**
   * Serves like {@link run}, in a program that has its own signals and its own end. Rejects with a
   * `ServeError` if the plugin cannot serve.
   */
  serve(options: ServeOptions = {}): Promise<void> {
    this.#hasStarted = true;
    return serve(this, options);
  }

  #provide<Event>(
    kind: InvocationKind,
    name: string,
    handler: (event: Event) => unknown,
    valueOf: (result: unknown) => unknown,
  ): void {
    const invoker = async (event: Event) => replace(valueOf(await handler(event)));
    const job = `provides \`${name}\``;
    this.#add(this.handlers.invokers, invocationKey({ kind, name }), invoker, job);
  }

  #add(
    table: Map<string, EventHandler>,
    key: string,
    handler: (event: never) => unknown,
    job: string,
  ): this {
    this.#checkNew(table.has(key), `a handler that ${job}`);
    // Every delivered event has the members of all the event types.
    table.set(key, handler as EventHandler);
    return this;
  }

  #set<Name extends keyof LifecycleHandlers>(name: Name, handler: LifecycleHandlers[Name]): this {
    this.#checkNew(name in this.handlers.lifecycle, `a handler for \`${name}\``);
    this.handlers.lifecycle[name] = handler;
    return this;
  }

  #checkNew(isTaken: boolean, subject: string): void {
    if (isTaken) throw new Error(`the plugin already has ${subject}; join the two into one`);
    // The broker has by then been told what the plugin handles, and the lanes have been chosen.
    if (this.#hasStarted) throw new Error(`add ${subject} before calling \`run\` or \`serve\``);
  }
}

function commandValue(result: unknown = null): unknown {
  if (result === null || typeof result === "string") return result;
  throw new Error(`its handler returned ${typeOf(result)}; return a string or nothing`);
}

function subcommandValue(result: unknown = {}): unknown {
  if (typeof result === "string") return { stdout: result };
  if (isObject(result)) {
    return { stdout: result.stdout, stderr: result.stderr, exit_code: result.exitCode };
  }
  throw new Error(`its handler returned ${typeOf(result)}; return a string, an object or nothing`);
}
