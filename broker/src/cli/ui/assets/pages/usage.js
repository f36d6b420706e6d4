// Tokens and cost over time.

import { ask } from "../api.js";
import { chart, swatch } from "../chart.js";
import { el } from "../dom.js";
import { filterBar, profileNames, profileSelect, select } from "../filters.js";
import { DAY, HOUR, allTokens, cachedTokens, compact, cost, counted, dollars, exact } from "../format.js";
import { card, caveats, empty, figures, heading, notice, sessionAddress, table } from "../parts.js";

/** As in ../../api/usage.rs. The next series stands for all other groups. */
const CHARTED_GROUPS = 5;
const RANGES = new Map([
  ["24h", { words: "Last 24 hours", bars: 24, step: HOUR }],
  ["7d", { words: "Last 7 days", bars: 7, step: DAY }],
  ["30d", { words: "Last 30 days", bars: 30, step: DAY }],
  ["90d", { words: "Last 90 days", bars: 90, step: DAY }],
]);
/** @type {[string, string][]} */
const GROUPINGS = [
  ["profile", "Profile"],
  ["model", "Model"],
  ["sender", "Sender"],
  ["session", "Session"],
];

/**
 * @param {Visit} visit
 * @returns {Promise<View>}
 */
export async function usage(visit) {
  const { query, signal } = visit;
  const [period, by] = [query.get("period") ?? "7d", query.get("by") ?? "profile"];
  const range = RANGES.get(period);
  if (!range) throw new Error("this page has no such period; open Usage from the menu");

  // Every bar has the same length, so one offset from UTC serves the whole range.
  const offset = -new Date().getTimezoneOffset() * 60_000;
  const latest = Date.now() - ((Date.now() + offset) % range.step);
  const starts = Array.from({ length: range.bars }, (_, index) => latest - (range.bars - 1 - index) * range.step);
  const grouping = { by, period_seconds: range.step / 1000, utc_offset_seconds: offset / 1000 };
  /** @type {[Usage, string[]]} */
  const [data, names] = await Promise.all([
    ask("usage", { profile: query.get("profile"), since: starts[0], ...grouping }, signal),
    profileNames(signal),
  ]);

  /** @type {Intl.DateTimeFormatOptions} */
  const style = range.step === DAY ? { month: "short", day: "numeric" } : { timeStyle: "short", hourCycle: "h23" };
  const labels = new Intl.DateTimeFormat(undefined, { ...style, timeZone: "UTC" });
  const periods = starts.map((start) => ({ start, label: labels.format(start + offset) }));
  /** @type {[string, string][]} */
  const ranges = [...RANGES].map(([value, { words }]) => [value, words]);
  const fields = [select("Period", "period", period, ranges), select("By", "by", by, GROUPINGS)];
  const nothing = empty("No model requests in this period", "Tokens and cost will appear once a model has answered.");
  const content = [
    heading("Usage"),
    filterBar(visit, fields, profileSelect(query, names)),
    caveats(data.caveats),
    data.total.requests === 0 ? nothing : [summary(data.total), charts(data, periods), groups(data, by)],
  ];
  return { title: "Usage", content };
}

/** @param {Totals} total */
function summary(total) {
  const unpriced = counted(total.unpriced_requests, "request");
  return [
    total.unpriced_requests > 0 &&
      notice("warn", `The cost leaves out ${unpriced} to models without a price; set \`history.prices\``),
    figures([
      ["Cost", cost(total)],
      ["Requests", exact(total.requests)],
      ["Input tokens", compact(total.input_tokens)],
      ["Cached tokens", compact(cachedTokens(total))],
      ["Output tokens", compact(total.output_tokens)],
    ]),
  ];
}

/** @param {Usage["groups"][number]} group */
const nameOf = (group) => group.name || "(none)";

/**
 * @param {Usage} data
 * @param {{start: number, label: string}[]} periods
 */
function charts(data, periods) {
  const names = data.groups.slice(0, CHARTED_GROUPS).map(nameOf);
  if (data.group_count > CHARTED_GROUPS) names.push("others");
  /** @param {(totals: Totals) => number} figure */
  const bars = (figure) =>
    periods.map(({ start, label }) => {
      const values = names.map(() => 0);
      for (const bar of data.bars) if (bar.period_seconds * 1000 === start) values[bar.series] = figure(bar.totals);
      return { label, values };
    });
  const costs = bars((totals) => totals.cost);
  // A series with no price would read as one that has cost nothing.
  const isUnpriced = (/** @type {number} */ series) =>
    data.bars.some((bar) => bar.series === series && bar.totals.unpriced_requests > 0);
  const costNames = names.map((name, series) => (isUnpriced(series) ? `${name} (priced requests only)` : name));
  return el(
    "div",
    { class: "columns even" },
    data.total.cost > 0 && card("Cost", chart("Cost", costs, costNames, dollars)),
    card("Tokens", chart("Tokens", bars(allTokens), names, compact)),
  );
}

/**
 * @param {Usage} data
 * @param {string} by
 */
function groups(data, by) {
  /** @param {Usage["groups"][number]} group */
  const nameCell = (group) => {
    const link = by === "session" && group.name !== "" && sessionAddress(group.profile, group.name);
    const name = link ? el("a", { class: "main", href: link }, group.name) : el("bdi", {}, nameOf(group));
    return swatch(Math.min(data.groups.indexOf(group), CHARTED_GROUPS), name);
  };
  /** @type {import("../parts.js").Column<Usage["groups"][number]>[]} */
  const columns = [
    { title: new Map(GROUPINGS).get(by) ?? by, kind: "lead", cell: nameCell },
    { title: "Requests", kind: "figure", cell: ({ totals }) => exact(totals.requests) },
    { title: "Input", kind: "figure", cell: ({ totals }) => exact(totals.input_tokens) },
    { title: "Cached", kind: "figure", cell: ({ totals }) => exact(cachedTokens(totals)) },
    { title: "Output", kind: "figure", cell: ({ totals }) => exact(totals.output_tokens) },
    { title: "Cost", kind: "figure", cell: ({ totals }) => cost(totals) },
  ];
  const remark = `These are the largest ${data.groups.length} of ${exact(data.group_count)}.`;
  return [
    el("div", { class: "card flush" }, table(columns, data.groups).element),
    data.group_count > data.groups.length && el("p", { class: "faint" }, remark),
  ];
}
