// The SDK's errors, and how any error is worded for the operator.

/** Why a plugin could not start, or stopped serving. The message names the cause and the remedy. */
export class ServeError extends Error {
  override name = "ServeError";
}

/** A callback that the broker refused, or that the host could not do. */
export class HostError extends Error {
  override name = "HostError";
  /** The protocol's reason code, such as `"not_granted"` or `"timeout"`. */
  readonly reason: string;

  constructor(message: string, reason: string) {
    super(message);
    this.reason = reason;
  }
}

/**
 * What an observer or a gap handler throws to get its event again later. The later events of the
 * session wait behind the event. On a call, this is a failure like any other error.
 */
export class Retry extends Error {
  override name = "Retry";
  /** The least time to wait. If this is absent, the broker chooses. */
  readonly afterMs: number | undefined;

  /** `hookwire status` shows the message, so put no secret in it. */
  constructor(message = "it asked for a retry", options: ErrorOptions & { afterMs?: number } = {}) {
    super(message, options);
    if (options.afterMs !== undefined && !(options.afterMs >= 0)) {
      throw new Error("`afterMs` must be a number of milliseconds, and not negative");
    }
    this.afterMs = options.afterMs;
  }
}

/** Returns the request for a retry that `error` is, or that caused it. */
export function retryWithin(error: unknown): Retry | undefined {
  const seen = new Set<Error>();
  for (let cause = error; cause instanceof Error && !seen.has(cause); cause = cause.cause) {
    if (cause instanceof Retry) return cause;
    seen.add(cause);
  }
  return undefined;
}

const RUNTIME_ERRORS = [RangeError, ReferenceError, SyntaxError, TypeError, URIError];

/**
 * Words what a handler threw, for a log. The errors of JavaScript and of Node quote their input,
 * as `JSON.parse` and `readFile` do, so these are given by their kind and place alone.
 */
export function describe(error: unknown): string {
  if (!(error instanceof Error)) return "something was thrown that is not an Error";
  const code = "code" in error ? error.code : undefined;
  if (code === undefined && !RUNTIME_ERRORS.some((kind) => error instanceof kind)) {
    return messageOf(error);
  }
  const kind = typeof code === "string" ? `${error.name} ${code}` : error.name;
  return `${kind} was thrown ${placeOf(error)}`.trimEnd();
}

/** The innermost frame of the error's stack that is in the program's own files. */
function placeOf(error: Error): string {
  // The stack begins with the message, whose lines could pass for frames.
  const lines = String(error.stack).split("\n").slice(messageOf(error).split("\n").length);
  const frame = lines.find((line) => /^ +at (?!.*node:).*:\d+:\d+\)?$/.test(line));
  return frame?.trim() ?? "";
}

/** The whole message of an error, for those that cannot quote a payload or are not logged. */
export function messageOf(error: unknown): string {
  const message: unknown = error instanceof Error ? error.message : error;
  return typeof message === "string" && message !== "" ? message : "an error without a message";
}

/** Prints a line for the operator. The console does not throw if nobody reads it any more. */
export function log(line: string): void {
  console.error(line);
}
