// Try a command against the guards in force, and a rule against the history. Neither changes anything.

import { ask } from "../api.js";
import { el } from "../dom.js";
import { profileNames, select } from "../filters.js";
import { address, heading, notice } from "../parts.js";
import { callTrial } from "./trial-call.js";
import { ruleTrial } from "./trial-rule.js";

/**
 * @param {Visit} visit
 * @returns {Promise<View>}
 */
export async function trial({ query, signal }) {
  const names = await profileNames(signal);
  const profile = query.get("profile") ?? names[0] ?? "default";
  // Without a broker there are no rules to start from, and the history can still be tried.
  /** @type {[Rule[], Child]} */
  const [rules, problem] = await ask("rules", { profile }, signal).then(
    (rules) => [rules, null],
    (error) => [[], notice("warn", error.message)],
  );
  // A page that has been left must not go on to rewrite the address.
  signal.throwIfAborted();

  /** Keeps what was typed in the address, for a link or a reload, without a step for the back button. */
  const remember = (/** @type {Record<string, string>} */ changes) => {
    for (const [name, value] of Object.entries(changes)) query.set(name, value);
    history.replaceState(history.state, "", address("try", Object.fromEntries(query)));
  };
  /** @type {[string, string][]} */
  const options = names.map((name) => [name, name]);
  /** @param {Event} event */
  const change = (event) => {
    const chosen = /** @type {HTMLSelectElement} */ (event.target).value;
    location.hash = address("try", { ...Object.fromEntries(query), profile: chosen });
  };
  const chooser = el("div", { class: "filters push", change }, select("Profile", "profile", profile, options));
  const context = { profile, query, signal, remember };
  return {
    title: "Try a rule",
    content: [heading("Try a rule", chooser), problem, callTrial(context), ruleTrial(context, rules)],
  };
}
