// Shows the page that the address names. All state is in the address, after its `#`.

import { Refused, storeSecret, takeSecret } from "./api.js";
import { el, fill, prose, visible } from "./dom.js";
import { decision } from "./pages/decision.js";
import { decisions } from "./pages/decisions.js";
import { overview } from "./pages/overview.js";
import { session } from "./pages/session.js";
import { sessions } from "./pages/sessions.js";
import { trial } from "./pages/trial.js";
import { usage } from "./pages/usage.js";
import { empty, heading, lastAddresses, notice } from "./parts.js";

/** @type {Map<string, (visit: Visit) => Promise<View>>} */
const PAGES = new Map([
  ["", overview],
  ["decisions", decisions],
  ["decisions/one", decision],
  ["sessions", sessions],
  ["sessions/one", session],
  ["usage", usage],
  ["try", trial],
]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let leaving = new AbortController();
/** @type {string | undefined} */
let shownPath;
let hasPasted = false;

async function show() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const [, path, query] = /^#?\/?([^?]*)(.*)$/s.exec(location.hash) ?? ["", "", ""];
  markSection(path.split("/")[0]);

  main.ariaBusy = "true";
  const page = PAGES.get(path) ?? unknownPage;
  const view = await page({ path, query: new URLSearchParams(query), signal }).catch(failedPage);
  if (signal.aborted) return;

  const focusedId = document.activeElement?.id ?? "";
  document.title = `${visible(view.title)} · hookwire`;
  fill(main, view.content);
  main.ariaBusy = "false";
  moveFocus(path === shownPath ? focusedId : "", shownPath !== undefined);
  if (path !== shownPath) scrollTo(0, history.state?.scrolled ?? 0);
  shownPath = path;
  lastAddresses.set(path, location.hash);
}

/**
 * Notes where the reader is, for the back button.
 * @param {Event} click
 */
function notePlace({ target }) {
  const link = target instanceof Element ? target.closest("main a")?.getAttribute("href") : null;
  history.replaceState({ ...history.state, scrolled: scrollY, link }, "");
}

/** @param {string} section */
function markSection(section) {
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("data-section") === section ? "page" : null;
  }
}

/**
 * A change of filters keeps the focus in its field. A new page is announced by its heading, and the back button returns to
 * the link that was followed.
 * @param {string} id
 * @param {boolean} hasNavigated
 */
function moveFocus(id, hasNavigated) {
  const followed = [...main.querySelectorAll("a")].find((link) => link.getAttribute("href") === history.state?.link);
  const target = document.getElementById(id) ?? followed ?? (hasNavigated ? main.querySelector("h1") : null);
  target?.focus({ preventScroll: true });
  if (target instanceof HTMLInputElement && target.type === "search") {
    target.setSelectionRange(target.value.length, target.value.length);
  }
}

/** @returns {Promise<View>} */
async function unknownPage() {
  const content = [heading("Not found"), empty("There is no such page", "Choose one of the pages above.")];
  return { title: "Not found", content };
}

/**
 * @param {Error} error
 * @returns {View}
 */
function failedPage(error) {
  if (error instanceof Refused) return secretPage();
  const retry = el("button", { type: "button", click: show }, "Try again");
  return { title: "Problem", content: [heading("This page cannot be shown"), notice("bad", error.message), retry] };
}

/** @returns {View} */
function secretPage() {
  const link = el("input", { type: "password", required: true, autocomplete: "off" });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    storeSecret(link.value.replace(/^.*secret=|[#&].*$/g, ""));
    hasPasted = true;
    show();
  };
  const advice = "Each run of `hookwire ui` prints a link with a new secret. Open that link, or paste it here.";
  const field = el("label", { class: "field-text" }, el("span", {}, "Link"), link);
  const form = el("form", { class: "filters", submit }, field, el("button", { class: "primary" }, "Continue"));
  const refusal = hasPasted && notice("bad", "That link's secret was not accepted");
  const content = [heading("This page needs its secret"), refusal, el("p", {}, prose(advice)), form];
  return { title: "Secret needed", content };
}

// A page is drawn only after its data has come, which is too late for the browser to restore its position.
history.scrollRestoration = "manual";
addEventListener("click", notePlace, { capture: true });
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const search = document.getElementById("field-text");
  const isTyping = event.target instanceof HTMLElement && event.target.matches("input, textarea, select");
  if (event.key === "/" && search && !isTyping) {
    event.preventDefault();
    search.focus();
  }
});
takeSecret();
show();
