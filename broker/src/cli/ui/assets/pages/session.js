// One session as a timeline: its turns, with their model requests, tools and subagents.

import { ask } from "../api.js";
import { append, el } from "../dom.js";
import { NANOS_PER_MILLI, allTokens, clock, compact, cost, duration, exact, fullTime } from "../format.js";
import {
  address,
  backLink,
  badge,
  block,
  caveats,
  figures,
  heading,
  moreButton,
  sessionAddress,
  time,
} from "../parts.js";

/** The bar of a step that took this long is full. */
const LONGEST_BAR_MICROS = 5e6;

/**
 * @param {Visit} visit
 * @returns {Promise<View>}
 */
export async function session({ query, signal }) {
  const id = query.get("id") ?? "";
  /** @type {(cursor?: number) => Promise<Timeline>} */
  const load = (cursor) => ask("session", { profile: query.get("profile"), session: id, cursor }, signal);
  const page = await load();
  const own = page.sessions.find((session) => session.session_id === id) ?? page.sessions[0];

  const turns = new Turns(own);
  turns.add(page.moments);
  const later = await moreButton("Show later steps", page.next, async (cursor) => {
    const more = await load(cursor);
    turns.add(more.moments);
    return more.next;
  });
  const title = own.title || "Untitled session";
  const content = [
    backLink("sessions", "Sessions"),
    heading(title),
    origin(own),
    totals(own, page.sessions),
    caveats(page.caveats),
    turns.element,
    later,
  ];
  return { title, content };
}

/** @param {Session} session */
function origin({ profile, session_id: id, parent_session_id: parent, platform, sender, first_unix_nano: first }) {
  const texts = [`Profile ${profile}`, platform, sender, id, fullTime(first / NANOS_PER_MILLI)].filter(Boolean);
  return el(
    "p",
    { class: "links faint" },
    texts.map((text) => el("bdi", {}, text)),
    parent !== "" && el("a", { href: sessionAddress(profile, parent) }, "The session that started it"),
    el("a", { href: address("decisions", { profile, session: id }) }, "Its decisions"),
  );
}

/**
 * @param {Session} own
 * @param {Session[]} family with its subagents
 */
function totals(own, family) {
  /** @param {(session: Session) => number} figure */
  const sum = (figure) => family.reduce((total, session) => total + figure(session), 0);
  const usage = {
    ...own.usage,
    requests: sum((session) => session.usage.requests),
    unpriced_requests: sum((session) => session.usage.unpriced_requests),
    cost: sum((session) => session.usage.cost),
  };
  return figures([
    ["Turns", exact(own.turns)],
    ["Subagents, included", family.length > 1 && exact(family.length - 1)],
    ["Tool calls", exact(sum((session) => session.tool_calls))],
    ["Blocked", exact(sum((session) => session.blocks))],
    ["Tokens", compact(sum((session) => allTokens(session.usage)))],
    ["Cost", cost(usage)],
  ]);
}

/** Puts each moment in its place. A result, or a subagent's step, may come on a later page than its start. */
class Turns {
  element = el("div", { class: "stack" });
  /** The list that takes each session's next step. @type {Map<string, HTMLElement>} */
  #lists = new Map();
  /** The calls that have no result yet, by session and id. @type {Map<string, HTMLElement>} */
  #calls = new Map();
  #own;

  /** @param {Session} own */
  constructor(own) {
    this.#own = own;
  }

  /** @param {Moment[]} moments */
  add(moments) {
    for (const moment of moments) {
      const key = JSON.stringify([moment.session, moment.call]);
      const call = this.#calls.get(key);
      if (moment.kind === "message" && moment.session === this.#own.session_id) {
        this.#beginTurn(moment);
      } else if (moment.kind === "result" && call) {
        this.#calls.delete(key);
        // The result of a blocked call only repeats the guard's message.
        if (!(call.classList.contains("block") && moment.label === "blocked")) append(call, result(moment));
        append(call.children[0], took(moment));
      } else if (moment.kind !== "message" || !this.#lists.has(moment.session)) {
        // A subagent's one message is its goal, which its start has shown.
        this.#addStep(moment, key);
      }
    }
  }

  /** @param {Moment} [message] */
  #beginTurn(message) {
    const list = el("ol", { class: "steps" });
    const said = message && [el("h2", {}, message.text || "A turn began"), time(message.time)];
    const header = message && el("header", {}, said);
    append(this.element, el("section", { class: "card turn" }, header, message && intervention(message), list));
    this.#lists.set(this.#own.session_id, list);
    return list;
  }

  /**
   * @param {Moment} moment
   * @param {string} key
   */
  #addStep(moment, key) {
    const list = this.#lists.get(moment.session) ?? this.#lists.get(this.#own.session_id) ?? this.#beginTurn();
    const text =
      moment.kind === "call" ? el("code", { class: "text" }, moment.text) : el("span", { class: "text" }, moment.text);
    const label = el("bdi", { class: "label" }, moment.label);
    const line = el("div", { class: "line" }, el("time", {}, clock(moment.time)), label, text, took(moment));
    const item = el("li", { class: `${moment.kind} ${moment.outcome ?? ""}` }, line, intervention(moment));
    append(list, item);

    if (moment.kind === "call") this.#calls.set(key, item);
    if (moment.kind === "subagent" && moment.child !== this.#own.session_id) {
      const steps = el("ol", { class: "steps" });
      const link = el("a", { href: sessionAddress(this.#own.profile, moment.child) }, "Open this subagent by itself");
      append(item, el("details", { class: "under", open: true }, el("summary", {}, "Its steps"), steps, link));
      this.#lists.set(moment.child, steps);
    }
  }
}

/** @param {Moment} moment */
function took({ micros }) {
  if (!micros) return null;
  const bar = el("i", { class: "bar" });
  bar.style.width = `${4 * Math.min(micros / LONGEST_BAR_MICROS, 1)}rem`;
  return el("span", { class: "took" }, bar, duration(micros));
}

/** @param {Moment} moment */
function result({ label, text }) {
  const [firstLine] = text.trim().split("\n", 1);
  const summary = el("summary", {}, label === "result" ? "" : `${label}: `, firstLine || "No output");
  return el("details", { class: "under result" }, summary, block(text));
}

/** @param {Moment} moment */
function intervention({ outcome, intervention: words, position }) {
  if (!outcome) return null;
  const link = el("a", { href: address("decisions/one", { position }) }, badge(outcome));
  return el("p", { class: "under" }, link, " ", words?.replace(/^(blocked|asked) ?/, "") ?? "");
}
