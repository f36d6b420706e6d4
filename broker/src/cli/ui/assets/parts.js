// The pieces that several pages use.

import { queryText } from "./api.js";
import { el, fill, prose } from "./dom.js";
import { fullTime, sentence, shortTime } from "./format.js";

/** The words for each outcome or state, and its tone. @type {Record<string, [string, string]>} */
const BADGES = {
  allow: ["Allowed", "quiet"],
  ask: ["Asked", "warn"],
  block: ["Blocked", "bad"],
  rewrite: ["Rewritten", "info"],
  failed: ["Failed", "warn"],
  bypassed: ["Bypassed", "warn"],
  shadow: ["Shadow", "info"],
  guarded: ["Guarded", "good"],
  unconfirmed: ["Not confirmed", "warn"],
  blocking: ["Blocking all calls", "bad"],
  unguarded: ["Not guarded", "bad"],
  ready: ["Ready", "good"],
  starting: ["Starting", "warn"],
  degraded: ["Degraded", "warn"],
  tripped: ["Not answering", "bad"],
  down: ["Down", "bad"],
};

/**
 * @param {string} name
 * @param {string} [words] in place of the usual ones
 */
export function badge(name, words) {
  const [usual, tone] = Object.hasOwn(BADGES, name) ? BADGES[name] : [name.replaceAll("_", " "), "quiet"];
  return el("span", { class: `badge ${tone}` }, words ?? usual);
}

/**
 * Returns the address of a page.
 * @param {string} path
 * @param {Query} query
 */
export const address = (path, query = {}) => `#/${path}${queryText(query)}`;

/**
 * @param {string} profile
 * @param {string} id
 */
export const sessionAddress = (profile, id) => address("sessions/one", { profile, id });

/** The address that each page last had, with its filters. @type {Map<string, string>} */
export const lastAddresses = new Map();

/**
 * @param {string} path of a list
 * @param {string} words
 */
export const backLink = (path, words) =>
  el("a", { class: "back", href: lastAddresses.get(path) ?? address(path) }, words);

/**
 * @param {Child} title
 * @param {Child[]} rest
 */
export const heading = (title, ...rest) => el("div", { class: "heading" }, el("h1", { tabindex: -1 }, title), rest);

/**
 * @param {string} title
 * @param {Child[]} content
 */
export const card = (title, ...content) => el("section", { class: "card" }, el("h2", {}, title), content);

/**
 * @param {string} title
 * @param {string} advice
 */
export const empty = (title, advice) => el("div", { class: "empty" }, el("h2", {}, title), el("p", {}, prose(advice)));

/**
 * @param {"bad" | "warn"} tone
 * @param {string} message
 */
export const notice = (tone, message) =>
  el("p", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : null }, prose(sentence(message)));

/** @param {string[]} messages */
export const caveats = (messages) => messages.map((message) => notice("warn", message));

/** @param {number} millis */
export const time = (millis) => el("time", { title: fullTime(millis) }, shortTime(millis));

/** @param {string} text */
export const block = (text) => el("pre", { tabindex: 0 }, text);

/** @param {[string, Child][]} pairs those without a value are left out */
export function terms(pairs) {
  const given = pairs.filter(([, value]) => value);
  const items = given.map(([term, value]) => el("div", {}, el("dt", {}, term), el("dd", {}, value)));
  return el("dl", { class: "terms" }, items);
}

/** @param {[string, Child][]} pairs */
export function figures(pairs) {
  const list = terms(pairs);
  list.className = "figures";
  return list;
}

/**
 * @template Item
 * @typedef {{title: string, kind?: string, cell: (item: Item) => Child}} Column
 */

/**
 * Makes a table whose rows become cards on a narrow screen. A row's link of the class `main` covers the whole row.
 * @template Item
 * @param {Column<Item>[]} columns
 * @param {Item[]} items
 */
export function table(columns, items) {
  /** @param {Item} item */
  const row = (item) =>
    el(
      "tr",
      {},
      columns.map(({ title, kind, cell }) => el("td", { class: kind, "data-title": title }, cell(item))),
    );
  const titles = columns.map(({ title, kind }) => el("th", { scope: "col", class: kind }, title));
  const body = el("tbody", {}, items.map(row));
  return { element: el("table", {}, el("thead", {}, el("tr", {}, titles)), body), body, row };
}

/**
 * Makes a button that gets further pages, and leaves when `load` says that there are no more. After the back
 * button, the pages that had been got are got again first.
 * @param {string} label
 * @param {number | null} cursor
 * @param {(cursor: number) => Promise<number | null>} load
 */
export async function moreButton(label, cursor, load) {
  const failure = el("div");
  let isLoading = false;
  let pages = 0;
  const click = async () => {
    if (cursor === null || isLoading) return;
    isLoading = true;
    try {
      cursor = await load(cursor);
      history.replaceState({ ...history.state, pages: ++pages }, "");
      fill(failure);
      button.hidden = cursor === null;
    } catch (error) {
      fill(failure, notice("bad", /** @type {Error} */ (error).message));
    }
    isLoading = false;
  };
  const button = el("button", { type: "button", hidden: cursor === null, click }, label);
  for (let left = history.state?.pages ?? 0; left > 0; left--) await click();
  return el("div", { class: "more" }, failure, button);
}

/** @param {DiffLine[]} lines */
export function diff(lines) {
  const signs = { same: " ", removed: "−", added: "+", skipped: "⋯" };
  const rows = lines.map(({ change, pieces }) => {
    const text = pieces.map(([isChanged, piece]) => (isChanged ? el("mark", {}, piece) : piece));
    return el("div", { class: change }, el("span", { class: "sign" }, signs[change]), el("span", {}, text));
  });
  if (rows.length === 0) return el("p", { class: "faint" }, "The two differ only in layout, or in what was masked.");
  return el("div", { class: "diff" }, rows);
}

/** These say nothing about the call, or are in the page's heading. */
const DULL_FACTS = ["tool", "hook", "profile", "session", "now", "home", "hookwire_home", "host_home"];
/** The members of a fact that are shown first, with the very first last. */
const LEADING_MEMBERS = ["action", "path", "subcommand", "program"];

/** @param {Record<string, unknown>} all */
export function facts(all) {
  /** @param {unknown} value */
  const isBlank = (value) => value === "" || value === false || (Array.isArray(value) && value.length === 0);
  /** @param {unknown} item */
  const describe = (item) => {
    if (typeof item !== "object" || item === null) return el("div", {}, el("code", {}, String(item)));
    const members = Object.entries(item).filter(([, value]) => !isBlank(value));
    // A command is known by its program, and a file by its path.
    members.sort(([one], [other]) => LEADING_MEMBERS.indexOf(other) - LEADING_MEMBERS.indexOf(one));
    const described = members.map(([name, value]) =>
      el("span", {}, el("span", { class: "faint" }, name), " ", el("code", {}, [value].flat().join(" "))),
    );
    return el("div", { class: "members" }, described);
  };
  const told = Object.entries(all).filter(([name, value]) => !DULL_FACTS.includes(name) && !isBlank(value));
  if (told.length === 0) return el("p", { class: "faint" }, "A policy finds nothing to say about this event.");
  return terms(told.map(([name, value]) => [name, [value].flat().map(describe)]));
}
