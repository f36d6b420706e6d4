// Builds elements. Every string becomes a text node, and nothing here parses HTML, so an agent's text stays text.

/** The characters that would hide in a text, or turn its words around. Line breaks and tabs are left alone. */
const MISLEADING =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\u{e0000}-\u{e007f}]/gu;

/** @param {string} text */
export function visible(text) {
  const lines = text.replaceAll("\r\n", "\n");
  return lines.replace(MISLEADING, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * Makes an element. A property that is a function becomes the listener for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | EventListener>} properties
 * @param {Child[]} children
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "function") {
      element.addEventListener(name, value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  fill(element, children);
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  append(fragment, children);
  element.replaceChildren(fragment);
}

/**
 * @param {ParentNode} parent
 * @param {Child} child
 */
export function append(parent, child) {
  if (Array.isArray(child)) {
    for (const item of child) append(parent, item);
  } else if (child instanceof Node) {
    parent.append(child);
  } else if (child !== false && child != null) {
    parent.append(visible(String(child)));
  }
}

/**
 * Sets the parts of a message that are between backticks as code.
 * @param {string} message
 */
export function prose(message) {
  return message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", {}, part) : part));
}
