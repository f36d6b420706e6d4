// The public API. The harness is in `testing.ts`, which is imported as "hookwire/testing".

export { addContext, allow, ask, block, replace } from "./answer.js";
export type { Answer, ShadowRule, Verdict } from "./answer.js";
export { HostError, Retry, ServeError } from "./errors.js";
export type * from "./event.js";
export type * from "./generated/hooks.js";
export type { Hold, HoldOptions } from "./hold.js";
export type { CallbackOptions, Host, LlmRequest, LlmResult } from "./host.js";
export type { Json, JsonObject } from "./json.js";
export { Plugin } from "./plugin.js";
export type { PluginOptions, ServeOptions, SubcommandResult } from "./plugin.js";
export type { Profile } from "./profile.js";
