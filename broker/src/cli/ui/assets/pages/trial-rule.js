// Edit a rule, and see what it would have done to the history.

import { ask } from "../api.js";
import { append, el, fill } from "../dom.js";
import { PERIODS, bounds, select } from "../filters.js";
import { counted, exact } from "../format.js";
import { badge, block, card, caveats, figures, notice, table, time } from "../parts.js";
import { callCell } from "./decisions.js";

const EXAMPLE = `name: ask-before-committing
when: commands.exists(c, c.program == "git" && c.subcommand == "commit")
ask: May the agent commit?
`;
const MAX_LISTED = 200;
const WOULD = new Map([
  ["block", "Block"],
  ["ask", "Ask"],
  ["allow", "Let pass"],
  ["failed", "Fail"],
]);

/**
 * @param {Trial} trial
 * @param {Rule[]} rules those that are in force
 */
export function ruleTrial({ profile, query, signal, remember }, rules) {
  const start = rules.findIndex((rule) => rule.name === query.get("edit"));
  const editor = el("textarea", { id: "field-rule", rows: 7, spellcheck: "false", autocapitalize: "off" });
  editor.value = query.get("rule") ?? rules[start]?.yaml ?? EXAMPLE;

  /** @type {[string, string][]} */
  const options = rules.map((rule, index) => [
    String(index),
    `${rule.plugin}: ${rule.name || "a rule without a name"}`,
  ]);
  const template = select("Start from", "start", String(start), [["-1", "An example"], ...options]);
  template.addEventListener("change", (event) => {
    editor.value = rules[Number(/** @type {HTMLSelectElement} */ (event.target).value)]?.yaml ?? EXAMPLE;
  });

  const outcome = el("div", { class: "stack", id: "rule-outcome" });
  let stopping = new AbortController();
  const run = () => {
    stopping.abort();
    stopping = new AbortController();
    const period = String(new FormData(form).get("period"));
    remember({ rule: editor.value, period });
    const either = AbortSignal.any([signal, stopping.signal]);
    rehearse(editor.value, { profile, ...bounds(period) }, either, outcome).catch((error) => {
      if (!either.aborted) fill(outcome, notice("bad", error.message));
    });
  };
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    run();
  };
  editor.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit(event);
  });

  const period = select("Period", "period", query.get("period") ?? "7d", [...PERIODS, ["all", "All time"]]);
  const controls = el("div", { class: "filters" }, template, period, el("button", { class: "primary" }, "Try it"));
  const field = el("label", { class: "editor" }, el("span", {}, "Rule, as in hookwire.yaml"), editor);
  const form = el("form", { class: "stack", submit }, field, controls);
  if (query.has("rule") || start >= 0) run();
  const advice = "See which of the profile's past calls a rule would have stopped. The configuration is not changed.";
  return card("A rule", el("p", { class: "faint" }, advice), form, outcome);
}

/** @type {import("../parts.js").Column<Hit>[]} */
const COLUMNS = [
  { title: "Time", kind: "time", cell: (hit) => time(hit.time) },
  { title: "It would", kind: "verdict", cell: (hit) => badge(hit.would, WOULD.get(hit.would)) },
  { title: "Call", kind: "lead", cell: (hit) => [callCell(hit), hit.failure !== "" && el("small", {}, hit.failure)] },
  { title: "It was", kind: "verdict", cell: (hit) => badge(hit.outcome) },
];

/**
 * Goes through the history page by page, from the newest call back, and shows the counts as they grow.
 * @param {string} rule
 * @param {Query} selection
 * @param {AbortSignal} signal
 * @param {HTMLElement} outcome
 */
async function rehearse(rule, selection, signal, outcome) {
  const list = table(COLUMNS, []);
  const summary = el("div", { class: "stack" });
  const progress = el("p", { class: "faint", role: "status" });
  const counts = { tried: 0, incomplete: 0, hits: 0, block: 0, ask: 0, allow: 0, failed: 0 };
  let cursor = null;
  do {
    /** @type {Rehearsed} */
    const page = await ask("try-rule", selection, signal, { rule, cursor });
    if (page.mistakes.length > 0) {
      return fill(outcome, notice("bad", "The rule has a mistake"), block(page.mistakes.join("\n")));
    }
    if (cursor === null) fill(outcome, summary, progress, list.element);
    cursor = page.next;

    append(list.body, page.hits.slice(0, Math.max(0, MAX_LISTED - counts.hits)).map(list.row));
    for (const hit of page.hits) counts[/** @type {"block" | "ask" | "allow" | "failed"} */ (hit.would)] += 1;
    counts.hits += page.hits.length;
    counts.tried += page.tried;
    counts.incomplete += page.incomplete;
    list.element.hidden = counts.hits === 0;

    const untried = `${counted(counts.incomplete, "call")} could not be tried, for lack of recorded arguments`;
    fill(
      summary,
      caveats([...page.warnings, ...page.caveats, ...(counts.incomplete > 0 ? [untried] : [])]),
      figures([
        ["Calls tried", exact(counts.tried)],
        ["Would block", exact(counts.block)],
        ["Would ask", exact(counts.ask)],
        ["No longer stops", counts.allow > 0 && exact(counts.allow)],
        ["Would fail, and so block", counts.failed > 0 && exact(counts.failed)],
      ]),
    );
    const cut = counts.hits > MAX_LISTED ? ` The newest ${MAX_LISTED} are listed.` : "";
    fill(progress, cursor === null ? `The whole period has been tried.${cut}` : "Going on to older calls…");
  } while (cursor !== null);
}
