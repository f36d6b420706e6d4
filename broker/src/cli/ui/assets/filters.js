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
 * Returns the bounds of the period that an address has, which may be given by its first and last days.
 * @param {URLSearchParams} query
 */
export function chosenBounds(query) {
  if (query.get("period") !== "days") return bounds(query.get("period"));
  // A date with a time is read in the browser's zone. One that is missing or wrong sets no bound.
  const moment = (/** @type {string} */ name, /** @type {string} */ time) => Date.parse(`${query.get(name)}T${time}`);
  return { since: moment("from", "00:00") || undefined, until: moment("to", "24:00") || undefined };
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<string[]>}
 */
export const profileNames = (signal) => ask("profiles", {}, signal);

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
export function periodFields(query) {
  const period = query.get("period") ?? "";
  /** @type {(label: string, name: string) => HTMLElement} */
  const day = (label, name) =>
    el(
      "label",
      {},
      el("span", {}, label),
      el("input", { type: "date", name, id: `field-${name}`, value: query.get(name) }),
    );
  return [
    select("Period", "period", period, [["", "All time"], ...PERIODS, ["days", "Chosen days"]]),
    period === "days" && [day("From", "from"), day("To", "to")],
  ];
}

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
 * Returns the address of this page with what `form` has now, and with `more`.
 * @param {Visit} visit
 * @param {HTMLFormElement} form
 * @param {Query} more
 */
export function filteredAddress({ path, query }, form, more = {}) {
  const values = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  return address(path, { ...Object.fromEntries([...query, ...values]), ...more });
}

/**
 * Makes a form that leads to this page with other parameters. A menu does so at once. A typed field waits for Enter or
 * the button, because leaving it would redraw the page under the click that has left it.
 * @param {Visit} visit
 * @param {Child[]} fields
 */
export function filterBar(visit, ...fields) {
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    location.hash = filteredAddress(visit, form);
  };
  const change = (/** @type {Event} */ event) => event.target instanceof HTMLSelectElement && submit(event);
  const form = el("form", { class: "filters", role: "search", change, submit }, fields);
  if (form.querySelector("input")) form.append(el("button", { id: "apply" }, "Apply"));
  return form;
}
