// What a deciding handler returns.

import { typeOf } from "./json.js";

/** Whether the host goes on, goes on only if a human agrees, or stops. */
export type Verdict = "allow" | "ask" | "block";

/** What a rule that is only being tried would have said. */
export interface ShadowRule {
  readonly rule: string;
  /** Absent if the rule could not be evaluated. */
  readonly verdict: Verdict | undefined;
}

/** @internal */
export interface AnswerParts {
  readonly verdict: Verdict;
  readonly message?: string;
  readonly replacement?: { readonly value: unknown };
  readonly context?: readonly string[];
  readonly rule?: string;
  readonly shadowRules?: readonly ShadowRule[];
  readonly facts?: Readonly<Record<string, unknown>>;
}

/**
 * A plugin's answer to a call, which {@link allow}, {@link block}, {@link ask}, {@link replace} and
 * {@link addContext} make. Each method returns a new answer, so an answer can be a constant.
 */
export class Answer {
  /** @internal */
  readonly parts: AnswerParts;

  /** @internal */
  constructor(parts: AnswerParts) {
    this.parts = parts;
  }

  /** Also replaces the hook's whole transformable field, as {@link replace} does. */
  withValue(value: unknown): Answer {
    return new Answer({ ...this.parts, replacement: { value } });
  }

  /** Also adds to the model's context. A host limits each piece by itself. */
  withContext(...pieces: string[]): Answer {
    const added = pieces.map((piece) => text(piece, "context"));
    return new Answer({ ...this.parts, context: [...(this.parts.context ?? []), ...added] });
  }

  /** Names the rule that gave the verdict, for logs and traces. Put no payload in the name. */
  withRule(name: string): Answer {
    return new Answer({ ...this.parts, rule: text(name, "a rule's name") });
  }

  /** Records what a rule that is only being tried would have said, if it could be evaluated. */
  withShadowRule(name: string, verdict: Verdict | undefined): Answer {
    if (![undefined, "allow", "ask", "block"].includes(verdict)) {
      throw new Error('a verdict must be "allow", "ask" or "block"');
    }
    const added = { rule: text(name, "a rule's name"), verdict };
    return new Answer({ ...this.parts, shadowRules: [...(this.parts.shadowRules ?? []), added] });
  }

  /**
   * Adds something that the plugin knew, for `hookwire emit --explain`. Facts are wanted only if
   * the call has `explain`. A value of over 16 KiB is cut, and is then shown as a string.
   */
  withFact(name: string, value: unknown): Answer {
    return new Answer({ ...this.parts, facts: { ...this.parts.facts, [name]: value } });
  }
}

/** Lets the host go on. Returning nothing does the same. */
export function allow(): Answer {
  return new Answer({ verdict: "allow" });
}

/** Stops the host from going on. The model reads the message. */
export function block(message: string): Answer {
  return new Answer({ verdict: "block", message: text(message, "a block's message") });
}

/** Lets the host go on only if a human agrees. The human reads the message. */
export function ask(message: string): Answer {
  return new Answer({ verdict: "ask", message: text(message, "an ask's message") });
}

/**
 * Lets the host go on with `value` in place of the hook's whole transformable field. The value must
 * have the field's JSON type. Numbers that are unchanged keep the text with which they came.
 */
export function replace(value: unknown): Answer {
  return allow().withValue(value);
}

/** Lets the host go on, and adds to the model's context. */
export function addContext(...pieces: string[]): Answer {
  return allow().withContext(...pieces);
}

/** Checks an argument for callers in plain JavaScript, whom no compiler stops. */
function text(value: unknown, subject: string): string {
  if (typeof value !== "string") {
    throw new Error(`${subject} must be a string, and not ${typeOf(value)}`);
  }
  return value;
}
