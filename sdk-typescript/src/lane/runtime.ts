import type { Caller } from "../delivered.js";
import type { Handlers } from "../handlers.js";
import type { Plugin } from "../plugin.js";
import type { Reporter } from "../profile.js";
import { Backlog } from "./backlog.js";
import { Repeats } from "./repeats.js";

/** What the lanes of one thread share, and what outlives each of their streams. */
export interface Runtime {
  readonly handlers: Handlers;
  readonly observesProfilesConcurrently: boolean;
  readonly caller: Caller;
  readonly reporter: Reporter;
  readonly backlog: Backlog;
  readonly repeats: Repeats;
}

export function createRuntime(plugin: Plugin, caller: Caller, reporter: Reporter): Runtime {
  return {
    handlers: plugin.handlers,
    observesProfilesConcurrently: plugin.options.observeProfilesConcurrently ?? false,
    caller,
    reporter,
    backlog: new Backlog(),
    repeats: new Repeats(),
  };
}
