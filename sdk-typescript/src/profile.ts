// What a plugin knows of one profile, and how it reports its health there.

import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { log, messageOf } from "./errors.js";
import { isObject, type JsonObject, parseJson, typeOf } from "./json.js";
import { cut } from "./wire.js";

/** A broker that starts also starts each plugin that has this file in a data folder. */
const BUSY_FILE = "busy";
/** The broker keeps no more than this of a problem or a warning. */
const MAX_REPORT_BYTES = 1024;

/** @internal */
export interface Report {
  readonly problem: string;
  readonly warning: string;
  readonly busy: boolean;
  /** What `onProfile` last threw. This counts as the problem while the plugin reports no other. */
  readonly refusal: string;
}

/** @internal */
export const HEALTHY: Report = { problem: "", warning: "", busy: false, refusal: "" };

/** @internal */
export type Reporter = (profile: string, change: Partial<Report>) => void;

/**
 * One profile of the plugin. A lane keeps the same object until the profile's settings change or
 * the lane reconnects, so the object can be the key of a `WeakMap` of what is derived from them.
 */
export class Profile {
  readonly name: string;
  /** A private folder for this plugin's files about this profile, if the broker launched it. */
  readonly dataDir: string | undefined;
  readonly #configText: string;
  readonly #reporter: Reporter;
  #config: JsonObject | undefined;

  /** @internal */
  constructor(name: string, configText: string, dataDir: string, reporter: Reporter) {
    this.name = name;
    this.dataDir = dataDir || undefined;
    this.#configText = configText;
    this.#reporter = reporter;
  }

  /** The plugin's `config` for this profile, or an empty object. */
  get config(): JsonObject {
    if (this.#config) return this.#config;
    const config = parseJson(this.#configText || "null", "its `config`") ?? {};
    if (!isObject(config)) throw new Error(`its \`config\` is ${typeOf(config)}, not an object`);
    return (this.#config = config);
  }

  /** Shows the plugin as degraded in `hookwire status`, until it reports `undefined`. */
  reportProblem(problem: string | undefined): void {
    this.#reporter(this.name, { problem: reportText(problem) });
  }

  /** Shows "cause; remedy" in `hookwire status` and `doctor`, until it reports `undefined`. */
  reportWarning(warning: string | undefined): void {
    this.#reporter(this.name, { warning: reportText(warning) });
  }

  /**
   * Says whether the plugin has work left for which it holds no event, such as a backlog on disk.
   * The broker does not stop a busy plugin for being idle, and starts it again after a restart.
   */
  reportBusy(isBusy: boolean): void {
    if (this.dataDir) {
      const file = join(this.dataDir, BUSY_FILE);
      try {
        if (isBusy) writeFileSync(file, "");
        else rmSync(file, { force: true });
      } catch (error) {
        log(`cannot change ${file}: ${messageOf(error)}`);
      }
    }
    this.#reporter(this.name, { busy: Boolean(isBusy) });
  }

  /** @internal */
  reportRefusal(refusal: string | undefined): void {
    this.#reporter(this.name, { refusal: reportText(refusal) });
  }

  /** @internal */
  hasSettings(configText: string, dataDir: string): boolean {
    return this.#configText === configText && (this.dataDir ?? "") === dataDir;
  }
}

function reportText(text: string | undefined): string {
  return cut(String(text ?? ""), MAX_REPORT_BYTES);
}
