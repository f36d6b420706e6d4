// Puts figures and times into words. Times are in the browser's zone.

export const NANOS_PER_MILLI = 1e6;
export const HOUR = 3_600_000;
export const DAY = 24 * HOUR;

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

/** @param {number} count */
export const exact = (count) => count.toLocaleString("en");

/** @param {number} count */
export const compact = (count) => COMPACT.format(count);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} amount */
export function dollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/**
 * A sum that leaves requests out must not pass for the whole.
 * @param {Totals} totals
 */
export function cost(totals) {
  if (totals.unpriced_requests === 0) return dollars(totals.cost);
  return totals.unpriced_requests === totals.requests ? "no price" : `over ${dollars(totals.cost)}`;
}

/** @param {Totals} totals */
export const cachedTokens = (totals) => totals.cache_read_tokens + totals.cache_write_tokens;

/** @param {Totals} totals */
export const allTokens = (totals) => totals.input_tokens + cachedTokens(totals) + totals.output_tokens;

/** @param {number} micros */
export function duration(micros) {
  if (micros < 1e3) return `${Math.round(micros)} µs`;
  if (micros < 1e6) return `${Number((micros / 1e3).toPrecision(3))} ms`;
  if (micros < 120e6) return `${Number((micros / 1e6).toFixed(1))} s`;
  return micros < 7200e6 ? `${Math.round(micros / 60e6)} min` : `${Number((micros / 3600e6).toFixed(1))} h`;
}

/** @param {number} millis */
export const clock = (millis) => CLOCK.format(millis);

/** @param {number} millis */
export const fullTime = (millis) => FULL.format(millis);

/**
 * Gives the time of day, and the date too unless that is today's.
 * @param {number} millis
 */
export function shortTime(millis) {
  const isToday = new Date(millis).toDateString() === new Date().toDateString();
  return isToday ? clock(millis) : `${DATE.format(millis)}, ${clock(millis)}`;
}

/** @param {number} millis */
export function ago(millis) {
  const minutes = Math.floor((Date.now() - millis) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / (24 * 60))} days ago`;
}

/**
 * Turns a message of the form "cause; remedy" into a sentence.
 * @param {string} message
 */
export function sentence(message) {
  const text = message.startsWith("hookwire") ? message : message.charAt(0).toUpperCase() + message.slice(1);
  return /[.!?]$/.test(text) ? text : `${text}.`;
}
