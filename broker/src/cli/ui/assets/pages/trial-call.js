// Type a command, and see what the guards in force say of it.

import { ask } from "../api.js";
import { el, fill } from "../dom.js";
import { input } from "../filters.js";
import { duration } from "../format.js";
import { badge, card, diff, facts, notice, table } from "../parts.js";

/** @param {Trial} trial */
export function callTrial({ profile, query, signal, remember }) {
  const outcome = el("div", { class: "stack", id: "call-outcome", "aria-live": "polite" });
  /** @param {Event} event */
  const submit = async (event) => {
    event.preventDefault();
    const values = new FormData(form);
    const [command, cwd] = ["command", "cwd"].map((name) => String(values.get(name)));
    remember({ command, cwd });
    if (command.trim() === "") return fill(outcome, notice("warn", "Type a command first"));
    const asking = ask("try-call", {}, signal, { profile, command, cwd });
    fill(outcome, await asking.then(describe, (error) => notice("bad", error.message)));
  };
  // A guard may be any program, so a link alone must not have it called.
  const form = el(
    "form",
    { class: "filters", submit },
    input("Command", "command", query, "git push --force origin main"),
    input("In the folder", "cwd", query, "Where hookwire ui runs"),
    el("button", { class: "primary" }, "Judge it"),
  );
  const advice = el("p", { class: "faint" }, "The profile's guards judge the command. Nothing is run or recorded.");
  return card("A command", advice, form, outcome);
}

/** @type {import("../parts.js").Column<Explained["explanation"][number]>[]} */
const COLUMNS = [
  { title: "Plugin", kind: "name", cell: (part) => el("b", {}, part.plugin) },
  { title: "Answer", kind: "verdict", cell: (part) => badge(part.outcome) },
  { title: "Why", kind: "reason", cell: (part) => part.detail },
  { title: "Took", kind: "figure", cell: (part) => (part.duration_micros ? duration(part.duration_micros) : "–") },
];

/** @param {Explained} explained */
function describe({ outcome, plugin, rule, message, diff: lines, explanation }) {
  const asked = explanation.filter((part) => !["not_in_profile", "not_subscribed"].includes(part.outcome));
  const cause = [rule && ["by rule ", el("code", {}, rule), " "], plugin && `${rule ? "of" : "by"} plugin ${plugin}`];
  const seen = asked.filter((part) => Object.keys(part.facts).length > 0);
  return [
    el("p", { class: `message ${outcome}` }, badge(outcome), " ", cause, message !== "" && el("span", {}, message)),
    lines && diff(lines),
    asked.length > 0 ? table(COLUMNS, asked).element : notice("warn", "No plugin of this profile was asked"),
    seen.map((part) => [el("h3", {}, `What ${part.plugin} saw`), facts(parsed(part.facts))]),
  ];
}

/** @param {Record<string, string>} texts each of which should be JSON */
function parsed(texts) {
  /** @param {string} text */
  const parse = (text) => {
    try {
      return JSON.parse(text);
    } catch {
      return text;
    }
  };
  return Object.fromEntries(Object.entries(texts).map(([name, text]) => [name, parse(text)]));
}
