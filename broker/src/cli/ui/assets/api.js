// Asks `hookwire ui` for data, with the secret from the link.

const SECRET_KEY = "hookwire-secret";

/** The server has not accepted our secret. */
export class Refused extends Error {}

/** Moves the secret from the address to this origin's storage, so that an address can be shared without it. */
export function takeSecret() {
  const secret = new URLSearchParams(location.search).get("secret");
  if (secret !== null) {
    storeSecret(secret);
    history.replaceState(history.state, "", location.pathname + location.hash);
  }
}

/** @param {string} secret */
export function storeSecret(secret) {
  localStorage.setItem(SECRET_KEY, secret.replace(/[^0-9a-f]/g, ""));
}

/**
 * Writes the parameters that have a value as a query, with its question mark.
 * @param {Query} query
 */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

/**
 * Returns the route's JSON. With a `body`, the request is a POST. An error's message is fit to show.
 * @param {string} route
 * @param {Query} query
 * @param {AbortSignal} signal
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function ask(route, query, signal, body) {
  const headers = { authorization: `Bearer ${localStorage.getItem(SECRET_KEY)}`, "content-type": "application/json" };
  const options = { method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers, signal };
  const response = await fetch(`/api/${route}${queryText(query)}`, options).catch((error) => {
    throw signal.aborted ? error : new Error("`hookwire ui` is not answering; start it again, and open its new link");
  });
  if (response.status === 401) throw new Refused("the secret is no longer valid; reload this page");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Runs `work` again and again while the page is open and can be seen. `report` gets each outcome: an error, or null.
 * @param {number} millis
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {(error: Error | null) => void} report
 */
export async function every(millis, signal, work, report) {
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, millis));
    if (signal.aborted || document.hidden) continue;
    const error = await work().then(
      () => null,
      (error) => error,
    );
    if (!signal.aborted) report(error);
  }
}
