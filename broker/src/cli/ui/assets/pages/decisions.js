// The decisions, with the newest first. New ones appear by themselves.

import { ask, every } from "../api.js";
import { append, el, fill } from "../dom.js";
import {
  chosenBounds,
  filterBar,
  filteredAddress,
  input,
  periodFields,
  profileNames,
  profileSelect,
} from "../filters.js";
import { address, badge, caveats, empty, heading, moreButton, notice, table, time } from "../parts.js";

const REFRESH_MILLIS = 1000;
/** Beyond this many new rows, the page stops following, since it would only grow. */
const MAX_LIVE_ROWS = 1000;
const FILTERS = ["verdict", "profile", "session", "hook", "tool", "plugin", "rule", "text"];
const VERDICTS = [
  ["", "All"],
  ["allow", "Allowed"],
  ["block", "Blocked"],
  ["ask", "Asked"],
  ["rewrite", "Rewritten"],
  ["failed", "Failed"],
  ["bypassed", "Bypassed"],
  ["shadow", "Shadow"],
];

/**
 * @param {DecisionRow} row
 * @returns {Child}
 */
export function callCell(row) {
  const href = address("decisions/one", { position: row.position });
  const tool = el("bdi", { class: "tool" }, row.tool || row.hook);
  return el("a", { class: "main", href }, tool, " ", el("code", {}, row.subject));
}

/** @type {import("../parts.js").Column<DecisionRow>[]} */
const COLUMNS = [
  { title: "Time", kind: "time", cell: (row) => time(row.time) },
  { title: "Verdict", kind: "verdict", cell: (row) => badge(row.outcome) },
  { title: "Call", kind: "lead", cell: callCell },
  { title: "By", kind: "cause", cell: (row) => row.rule || (row.outcome === "allow" ? "" : row.plugin) },
  { title: "Profile", kind: "name", cell: (row) => row.profile },
];

/**
 * @param {Visit} visit
 * @returns {Promise<View>}
 */
export async function decisions(visit) {
  const { query, signal } = visit;
  const filters = {
    ...Object.fromEntries(FILTERS.map((name) => [name, query.get(name)])),
    ...chosenBounds(query),
  };
  /** @type {(more: Query) => Promise<DecisionPage>} */
  const load = (more) => ask("decisions", { ...filters, ...more }, signal);
  const [page, names] = await Promise.all([load({}), profileNames(signal)]);

  const list = table(COLUMNS, page.rows);
  const listed = el("div", { class: "card flush" }, list.element);
  const nothing = Object.values(filters).some(Boolean)
    ? empty("No decision matches", "Try a longer period, or fewer filters.")
    : empty("No decisions yet", "Each call that a guard or a transform judges will appear here.");
  const notes = el("div", { class: "stack" }, caveats(page.caveats));
  const showListOrNothing = () => {
    listed.hidden = list.body.rows.length === 0;
    nothing.hidden = !listed.hidden;
  };
  showListOrNothing();

  const live = el("input", { type: "checkbox", checked: true, id: "live" });
  let after = page.arrivals;
  let liveRows = 0;
  const follow = async () => {
    if (!live.checked) return;
    const news = await load({ after });
    after = news.next ?? news.arrivals;
    for (const row of news.rows) list.body.prepend(list.row(row));
    liveRows += news.rows.length;
    if (liveRows >= MAX_LIVE_ROWS) [live.checked, liveRows] = [false, 0];
    fill(notes, caveats(news.caveats));
    showListOrNothing();
  };
  every(REFRESH_MILLIS, signal, follow, (error) => error && fill(notes, notice("bad", error.message)));

  const older = await moreButton("Show older", page.next, async (cursor) => {
    const more = await load({ cursor });
    append(list.body, more.rows.map(list.row));
    showListOrNothing();
    return more.next;
  });
  const title = heading("Decisions", el("label", { class: "switch push" }, live, "Live"));
  const form = fields(visit, names);
  return {
    title: "Decisions",
    content: [title, verdictTabs(visit, form), form, notes, listed, nothing, older],
  };
}

/**
 * @param {Visit} visit
 * @param {HTMLFormElement} form
 */
function verdictTabs(visit, form) {
  const tabs = VERDICTS.map(([verdict, words]) => {
    const isCurrent = (visit.query.get("verdict") ?? "") === verdict;
    const href = () => filteredAddress(visit, form, { verdict });
    const tab = el("a", { href: href(), id: `verdict-${verdict}`, "aria-current": isCurrent && "true" }, words);
    // A tab also applies what has been typed.
    form.addEventListener("input", () => (tab.href = href()));
    return tab;
  });
  return el("div", { class: "tabs", role: "group", "aria-label": "Verdict" }, tabs);
}

/**
 * @param {Visit} visit
 * @param {string[]} names
 */
function fields(visit, names) {
  const { query } = visit;
  return filterBar(
    visit,
    input("Search", "text", query, "A command or a message"),
    profileSelect(query, names),
    periodFields(query),
    input("Tool", "tool", query),
    input("Plugin", "plugin", query),
    input("Rule", "rule", query),
    input("Hook", "hook", query),
    query.has("session") && input("Session", "session", query),
  );
}
