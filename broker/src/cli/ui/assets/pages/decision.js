// One decision: the call, the facts, the rule, each plugin's part, and any rewrite.

import { ask } from "../api.js";
import { el } from "../dom.js";
import { duration, fullTime } from "../format.js";
import {
  address,
  backLink,
  badge,
  block,
  card,
  diff,
  facts,
  heading,
  notice,
  sessionAddress,
  table,
  terms,
} from "../parts.js";

/**
 * @param {Visit} visit
 * @returns {Promise<View>}
 */
export async function decision({ query, signal }) {
  const position = query.get("position") ?? "";
  if (!/^\d{1,18}$/.test(position)) throw new Error("this link names no decision; it may have been cut short");
  /** @type {DecisionDetail} */
  const detail = await ask("decision", { position }, signal);
  const title = detail.tool || detail.hook;
  const content = [
    backLink("decisions", "Decisions"),
    heading(title, badge(detail.outcome)),
    detail.message !== "" && el("p", { class: `message ${detail.outcome}` }, detail.message),
    el(
      "div",
      { class: "columns" },
      el("div", { class: "stack" }, call(detail), rewrite(detail), rule(detail), parts(detail)),
      el("div", { class: "stack" }, circumstances(detail), factsCard(detail)),
    ),
  ];
  return { title, content };
}

/** @param {DecisionDetail} detail */
function call({ payload, field, omitted, context }) {
  const others = Object.entries(payload).filter(([name]) => name !== field);
  const rest = terms(others.map(([name, text]) => [name, el("code", {}, text)]));
  const missing = el("p", { class: "faint" }, "The history does not have the value that was judged.");
  return card(
    "The call",
    field !== "" && (field in payload ? block(payload[field]) : missing),
    context !== "" && [el("h3", {}, "Added context"), block(context)],
    omitted.length > 0 && notice("warn", `These fields were too large to keep: ${omitted.join(", ")}`),
    others.length > 0 && el("details", { open: field === "" }, el("summary", {}, "Other fields"), rest),
  );
}

/** @param {DecisionDetail} detail */
function rewrite({ is_rewritten: isRewritten, diff: lines }) {
  const missing = "The value before the rewrite was not kept. For a text, that takes `originals: all` under `history`.";
  return isRewritten && card("The rewrite", lines ? diff(lines) : el("p", { class: "faint" }, missing));
}

/** @param {DecisionDetail} detail */
function rule({ rule: name, rule_yaml: yaml, plugin, profile }) {
  if (name === "") return null;
  const others = el("a", { href: address("decisions", { rule: name }) }, "All its decisions");
  const edit = el("a", { href: address("try", { profile, edit: name }) }, "Try a change");
  return card(
    "The rule",
    el("p", {}, el("code", {}, name), " of plugin ", el("b", {}, plugin), yaml ? ", as it is configured now:" : "."),
    yaml ? block(yaml) : el("p", { class: "faint" }, "No policy that is in force has the text of this rule."),
    el("p", { class: "links" }, others, yaml !== null && edit),
  );
}

/** @param {DecisionDetail} detail */
function parts({ parts: all }) {
  const longest = Math.max(1, ...all.map((part) => part.micros));
  /** @param {number} micros */
  const took = (micros) => {
    const bar = el("i", { class: "bar" });
    bar.style.width = `${(4 * micros) / longest}rem`;
    return micros ? [bar, duration(micros)] : "–";
  };
  /** @type {import("../parts.js").Column<DecisionDetail["parts"][number]>[]} */
  const columns = [
    { title: "Plugin", kind: "lead", cell: (part) => el("b", {}, part.plugin) },
    { title: "Answer", cell: (part) => badge(part.outcome) },
    { title: "Why", cell: (part) => part.detail },
    { title: "Took", kind: "figure", cell: (part) => took(part.micros) },
  ];
  const nobody = el("p", { class: "faint" }, "No plugin was asked.");
  return card("Each plugin's part", all.length > 0 ? table(columns, all).element : nobody);
}

/** @param {DecisionDetail} detail */
function circumstances({ time, profile, session, hook }) {
  return card(
    "When and where",
    terms([
      ["Time", fullTime(time)],
      ["Profile", el("a", { href: address("decisions", { profile }) }, profile)],
      ["Session", session && el("a", { href: sessionAddress(profile, session) }, session)],
      ["Hook", el("code", {}, hook)],
    ]),
  );
}

/** @param {DecisionDetail} detail */
function factsCard(detail) {
  const remark = el("p", { class: "faint small" }, "Worked out again from the recorded call, on this machine.");
  return card("The facts", facts(detail.facts), remark);
}
