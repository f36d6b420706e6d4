// The plugin's `config`. The schema is not enough, since a plugin can be run without its manifest.

import { isAbsolute } from "node:path";

import type { JsonObject } from "hookwire";

export interface Formatter {
  endings: string[];
  command: [program: string, ...args: string[]];
}

export interface Settings {
  formatters: Formatter[];
  project: string | undefined;
}

export function readSettings({ formatters, project }: JsonObject): Settings {
  const entries: unknown = formatters;
  if (!Array.isArray(entries) || entries.length === 0 || !entries.every(isFormatter)) {
    throw new Error("no file is formatted; give `formatters`, each with `endings` and a `command`");
  }
  if (project !== undefined && (typeof project !== "string" || !isAbsolute(project))) {
    throw new Error("no file is formatted; make `project` an absolute path");
  }
  return { formatters: entries, project };
}

function isFormatter(entry: Partial<Formatter> | null): entry is Formatter {
  return isWords(entry?.endings) && isWords(entry?.command);
}

function isWords(value: unknown): boolean {
  return (
    Array.isArray(value) && value.length > 0 && value.every((word) => typeof word === "string")
  );
}
