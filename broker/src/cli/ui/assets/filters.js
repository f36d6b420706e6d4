// A bar of filters. Its state is the page's address, so links and the back button just work.

import { ask } from "./api.js";
import { el } from "./dom.js";
import { DAY, HOUR } from "./format.js";
import { address } from "./parts.js";

/** @type {[string, string][]} */
export const PERIODS = [
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["yesterday", "Yesterday"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
];

/**
 * Returns the first moment of one of the periods, and the first after it.
 * @param {string | null} period
 * @returns {{since?: number, until?: number}}
 */
export function bounds(period) {
  if (period === "yesterday") {
    const until = new Date().setHours(0, 0, 0, 0);
    return { since: new Date(until - 1).setHours(0, 0, 0, 0), until };
  }
  const [, count, unit] = /^(\d{1,4})([hd])$/.exec(period ?? "") ?? [];
  return count ? { since: Date.now() - Number(count) * (unit === "h" ? HOUR : DAY) } : {};
}

/**
 * Returns the names of the profiles that the broker serves, or none if it is away.
 * @param {AbortSignal} signal
 */
export async function profileNames(signal) {
  /** @type {Overview} */
  const overview = await ask("overview", {}, signal);
  return overview.status?.profiles.map((profile) => profile.name) ?? [];
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string} chosen
 * @param {[string, string][]} options each with its value and its words
 */
export function select(label, name, chosen, options) {
  // A link may name what the list lacks, such as a profile that has been removed.
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const items = all.map(([value, words]) => el("option", { value, selected: value === chosen }, words));
  return el("label", {}, el("span", {}, label), el("select", { name, id: `field-${name}` }, items));
}

/**
 * @param {URLSearchParams} query
 * @param {string[]} names
 */
export function profileSelect(query, names) {
  /** @type {[string, string][]} */
  const options = names.map((name) => [name, name]);
  return select("Profile", "profile", query.get("profile") ?? "", [["", "All profiles"], ...options]);
}

/** @param {URLSearchParams} query */
export const periodSelect = (query) =>
  select("Period", "period", query.get("period") ?? "", [["", "All time"], ...PERIODS]);

/**
 * @param {string} label
 * @param {string} name
 * @param {URLSearchParams} query
 * @param {string} [placeholder]
 */
export function input(label, name, query, placeholder) {
  const properties = { name, id: `field-${name}`, value: query.get(name), placeholder };
  const field = el("input", { type: "search", autocomplete: "off", spellcheck: "false", ...properties });
  return el("label", { class: `field-${name}` }, el("span", {}, label), field);
}

/**
 * Makes a form that leads to this page with other parameters, as soon as a field has changed.
 * @param {Visit} visit
 * @param {Child[]} fields
 */
export function filterBar({ path, query }, ...fields) {
  /** @param {Event} event */
  const apply = (event) => {
    event.preventDefault();
    const values = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
    location.hash = address(path, Object.fromEntries([...query, ...values]));
  };
  const submit = el("button", { hidden: true }, "Apply");
  const form = el("form", { class: "filters", role: "search", change: apply, submit: apply }, fields, submit);
  return form;
}
