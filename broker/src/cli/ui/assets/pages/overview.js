// Is every profile guarded right now? If not, what is the fix?

import { ask, every } from "../api.js";
import { el, fill, prose } from "../dom.js";
import { NANOS_PER_MILLI, ago, counted, duration, exact, sentence } from "../format.js";
import { address, badge, notice, table } from "../parts.js";

const REFRESH_MILLIS = 2000;
/** With more profiles than this, those that are guarded begin folded. */
const MAX_UNFOLDED = 6;
const WORST_FIRST = ["unguarded", "blocking", "unconfirmed", "guarded"];

/**
 * @param {Visit} visit
 * @returns {Promise<View>}
 */
export async function overview({ signal }) {
  const content = el("div", { class: "stack" });
  /** Whether the operator has opened or closed a profile, by its name. @type {Map<string, boolean>} */
  const opened = new Map();
  let shown = "";
  const refresh = async () => {
    /** @type {Overview} */
    const data = await ask("overview", {}, signal);
    // Drawing the same again would only take away the reader's selection. The minute keeps the ages true.
    const key = JSON.stringify([data, new Date().getMinutes()]);
    if (key === shown) return;
    shown = key;
    const focusedId = document.activeElement?.id ?? "";
    fill(content, verdict(data), findings(data), profiles(data, opened));
    document.getElementById(focusedId)?.focus({ preventScroll: true });
  };
  await refresh();
  every(REFRESH_MILLIS, signal, refresh, (error) => {
    // What was true a while ago must not go on reassuring.
    if (!error) return;
    shown = "";
    fill(content, banner("bad", "The state is unknown", ""), notice("bad", error.message));
  });
  return { title: "Overview", content };
}

/**
 * @param {string} tone
 * @param {string} title
 * @param {string} detail
 */
function banner(tone, title, detail) {
  const sign = el("span", { class: "sign", "aria-hidden": "true" }, tone === "good" ? "✓" : "!");
  const words = el("div", {}, el("h1", { tabindex: -1, id: "verdict" }, title), el("p", {}, detail));
  return el("div", { class: `banner ${tone}` }, sign, words);
}

/** @param {Overview} data */
function verdict({ status, protections, problems }) {
  if (!status)
    return banner("bad", "The broker is not answering", "Hosts apply each guard's failure policy meanwhile.");
  const detail = `hookwire ${status.version}, with ${counted(status.gateways, "gateway")} connected`;
  /** @param {string} level */
  const share = (level) => {
    const count = protections.filter((protection) => protection.level === level).length;
    return count && `${count} of ${counted(protections.length, "profile")} ${count === 1 ? "is" : "are"}`;
  };
  if (protections.length === 0) return banner("warn", "No profile has been seen yet", detail);
  if (share("unguarded")) return banner("bad", `${share("unguarded")} not guarded`, detail);
  if (share("blocking")) return banner("bad", `${share("blocking")} blocked by a broken guard`, detail);
  if (share("unconfirmed")) return banner("warn", `${share("unconfirmed")} not confirmed as guarded`, detail);
  if (problems.length > 0) return banner("warn", "Every profile is guarded, but something is wrong", detail);
  return banner("good", "Every profile is guarded", detail);
}

/** @param {Overview} data */
function findings({ problems, warnings }) {
  /** @param {string} tone */
  const describe = (tone) => (/** @type {Finding} */ finding) =>
    el(
      "div",
      { class: `notice ${tone}` },
      el("p", {}, el("b", {}, finding.subject, ": "), prose(finding.what)),
      fix(sentence(finding.fix)),
    );
  return [problems.map(describe("bad")), warnings.map(describe("warn"))];
}

/** @param {string} text */
const fix = (text) => text !== "" && el("p", {}, el("b", {}, "Fix: "), prose(text));

/**
 * @param {Overview} data
 * @param {Map<string, boolean>} opened
 */
function profiles({ status, protections }, opened) {
  const all = (status?.profiles ?? []).map((profile, index) => ({ profile, protection: protections[index] }));
  all.sort((one, other) => WORST_FIRST.indexOf(one.protection.level) - WORST_FIRST.indexOf(other.protection.level));
  return all.map(({ profile, protection }) => {
    const { name, last_event_unix_nano: lastEvent } = profile;
    const summary = el(
      "summary",
      { id: `profile-${name}`, click: () => void opened.set(name, !details.open) },
      el("h2", {}, name),
      badge(protection.level),
      el(
        "span",
        { class: "faint push" },
        lastEvent ? `Last event ${ago(lastEvent / NANOS_PER_MILLI)}` : "No event yet",
      ),
    );
    const open = opened.get(name) ?? (all.length <= MAX_UNFOLDED || protection.level !== "guarded");
    const link = el(
      "a",
      { id: `decisions-${name}`, href: address("decisions", { profile: name }) },
      "See its decisions",
    );
    const plugins = profile.plugins.length > 0 && table(PLUGIN_COLUMNS, profile.plugins).element;
    const words = [el("p", {}, prose(protection.what), " ", link), fix(protection.fix)];
    const details = el("details", { class: "card profile", open }, summary, words, plugins);
    return details;
  });
}

/**
 * @param {PluginStatus} plugin
 * @param {(hook: HookStatus) => number} figure
 */
const total = (plugin, figure) => exact(plugin.hooks.reduce((sum, hook) => sum + figure(hook), 0));

/**
 * Gives the time of the plugin's slowest hook.
 * @param {PluginStatus} plugin
 * @param {"p50_micros" | "p99_micros"} percentile
 */
function latency(plugin, percentile) {
  const micros = Math.max(0, ...plugin.hooks.map((hook) => hook[percentile] ?? 0));
  return micros ? duration(micros) : "–";
}

/** @param {PluginStatus} plugin */
function state(plugin) {
  if (plugin.bypass) return badge("bypassed");
  return badge(plugin.state === "ready" && plugin.hooks.some((hook) => hook.breaker_open) ? "tripped" : plugin.state);
}

/** @param {PluginStatus} plugin */
function roles(plugin) {
  const all = plugin.hooks.flatMap((hook) => hook.roles.map((role) => (hook.shadow ? `shadow ${role}` : role)));
  return [...new Set(all)].join(", ");
}

/** @type {import("../parts.js").Column<PluginStatus>[]} */
const PLUGIN_COLUMNS = [
  { title: "Plugin", kind: "lead", cell: (plugin) => el("b", {}, plugin.name) },
  { title: "State", cell: state },
  { title: "Role", cell: roles },
  { title: "Events", kind: "figure", cell: (plugin) => total(plugin, (hook) => hook.calls + hook.observed) },
  { title: "Failed", kind: "figure", cell: (plugin) => total(plugin, (hook) => hook.failures) },
  { title: "Median", kind: "figure", cell: (plugin) => latency(plugin, "p50_micros") },
  { title: "p99", kind: "figure", cell: (plugin) => latency(plugin, "p99_micros") },
  { title: "Queued", kind: "figure", cell: (plugin) => exact(plugin.queued) },
  { title: "Dropped", kind: "figure", cell: (plugin) => exact(plugin.dropped) },
];
