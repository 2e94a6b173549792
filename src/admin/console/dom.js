// Builds the page from nodes. A string only ever becomes a text node or a property, never markup.

import { session } from "./api.js";

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {{node: HTMLElement, refresh: (selected: string | undefined) => Promise<void>}} Page
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string gives the classes.
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, typeof properties === "string" ? { className: properties } : properties);
  fill(node, ...children);
  return node;
}

/**
 * @param {Element} node
 * @param {...Child} children
 */
export function fill(node, ...children) {
  node.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * @param {string} className
 * @param {string[]} headings
 * @param {HTMLElement[]} rows
 */
export function table(className, headings, rows) {
  const head = el("thead", "", el("tr", "", ...headings.map((heading) => el("th", "", heading))));
  return el("div", "scroll", el("table", className, head, el("tbody", "", ...rows)));
}

/**
 * @param {string} className
 * @param {...Child} cells
 */
export function row(className, ...cells) {
  return el("tr", className, ...cells.map((cell) => el("td", "", cell)));
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {string} text */
export function failure(text) {
  return el("p", { className: "note bad", role: "alert" }, prose(text));
}

/**
 * A button that is off while its work goes on and shows a failure in `notice`.
 * @param {string} label
 * @param {string} className
 * @param {HTMLElement} notice
 * @param {() => Promise<unknown>} work
 */
export function button(label, className, notice, work) {
  const node = el("button", className, label);
  node.onclick = async () => {
    node.disabled = true;
    fill(notice);
    await work().catch((error) => fill(notice, failure(messageOf(error))));
    node.disabled = false;
  };
  return node;
}

/**
 * A button that only an operator can press.
 * @param {Parameters<typeof button>} parts
 */
export function action(...parts) {
  const off = session.isOperator ? {} : { disabled: true, title: "The read-only token cannot do this" };
  return Object.assign(button(...parts), off);
}

/**
 * Sets the names that a message puts in backquotes as code.
 * @param {string} text
 */
export function prose(text) {
  const parts = text.split(/`([^`]+)`/);
  return el("span", "", ...parts.map((part, at) => (at % 2 ? el("code", "", part) : part)));
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * How long ago a time was, by the sidecar's clock.
 * @param {string} time
 * @param {string} [suffix]
 */
export function age(time, suffix = "") {
  const seconds = Math.max(0, Math.round((Date.now() + session.clockAheadMs - Date.parse(time)) / 1000));
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  let text = `${seconds} s`;
  if (hours >= 48) text = `${Math.floor(hours / 24)} days`;
  else if (hours) text = `${hours} h ${minutes % 60} min`;
  else if (minutes) text = `${minutes} min`;
  return el("time", { dateTime: time, title: new Date(time).toLocaleString() }, text + suffix);
}

/** @param {string} time */
export function clock(time) {
  const text = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return el("time", { dateTime: time, title: time }, text);
}
