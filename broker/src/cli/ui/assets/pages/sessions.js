// The sessions, with the most recently active first.

import { ask } from "../api.js";
import { append, el } from "../dom.js";
import { chosenBounds, filterBar, input, periodFields, profileNames, profileSelect } from "../filters.js";
import { NANOS_PER_MILLI, allTokens, compact, cost, exact } from "../format.js";
import { badge, caveats, empty, heading, moreButton, sessionAddress, table, time } from "../parts.js";

/** @param {Session} session */
function titleCell(session) {
  const href = sessionAddress(session.profile, session.session_id);
  const origin = [session.platform, session.sender, session.session_id].filter(Boolean).join(" · ");
  return [el("a", { class: "main", href }, session.title || "Untitled session"), el("small", {}, origin)];
}

/** @type {import("../parts.js").Column<Session>[]} */
const COLUMNS = [
  { title: "Last active", kind: "time", cell: (session) => time(session.last_unix_nano / NANOS_PER_MILLI) },
  { title: "Session", kind: "lead", cell: titleCell },
  { title: "Profile", kind: "name", cell: (session) => session.profile },
  { title: "Turns", kind: "figure", cell: (session) => exact(session.turns) },
  { title: "Tools", kind: "figure", cell: (session) => exact(session.tool_calls) },
  { title: "Blocked", kind: "figure", cell: ({ blocks }) => blocks > 0 && badge("block", exact(blocks)) },
  { title: "Tokens", kind: "figure", cell: (session) => compact(allTokens(session.usage)) },
  { title: "Cost", kind: "figure", cell: (session) => cost(session.usage) },
];

/**
 * @param {Visit} visit
 * @returns {Promise<View>}
 */
export async function sessions(visit) {
  const { query, signal } = visit;
  const filters = { profile: query.get("profile"), text: query.get("text"), ...chosenBounds(query) };
  /** @type {(cursor?: number) => Promise<SessionPage>} */
  const load = (cursor) => ask("sessions", { ...filters, cursor }, signal);
  const [page, names] = await Promise.all([load(), profileNames(signal)]);

  const list = table(COLUMNS, page.sessions);
  const older = await moreButton("Show older", page.next, async (cursor) => {
    const more = await load(cursor);
    append(list.body, more.sessions.map(list.row));
    return more.next;
  });
  const nothing = Object.values(filters).some(Boolean)
    ? empty("No session matches", "Try a longer period, or fewer filters.")
    : empty("No sessions yet", "Each conversation will appear here from its first event on.");
  const search = input("Search", "text", query, "A first message, a sender, an id");
  const content = [
    heading("Sessions"),
    filterBar(visit, search, profileSelect(query, names), periodFields(query)),
    caveats(page.caveats),
    page.sessions.length > 0 ? el("div", { class: "card flush" }, list.element) : nothing,
    older,
  ];
  return { title: "Sessions", content };
}
