// What every page is made of: tables, notes, buttons, links, counts and times.

import { path, withQuery } from "./address.js";
import { el, redraw } from "./dom.js";
import { nowMs, readStatus } from "./readings.js";

/** @import {Child} from "./dom.js" */

const MAX_TOPICS = 3;

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/**
 * @param {number} value
 * @param {string} noun
 */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {string} text */
export const capitalized = (text) => text.replace(/^(?!headgate)./, (first) => first.toUpperCase());

/**
 * Sets the names that a message puts in backquotes as code.
 * @param {string} text
 */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", "", part) : part));

/**
 * A message of the API, as a sentence.
 * @param {string} text
 */
export const sentence = (text) => prose(capitalized(text) + (/[.?!]$/.test(text) ? "" : "."));

/**
 * @param {"" | "good" | "warn" | "bad"} tone
 * @param {...Child} children
 */
export const note = (tone, ...children) => el("div", `note ${tone}`, children);

/**
 * @param {"" | "good" | "warn" | "bad"} tone
 * @param {string} text
 */
export const tag = (tone, text) => el("span", `tag ${tone}`, text);

/** @param {Error | undefined} error */
export const failure = (error) => error && el("div", { className: "note bad", role: "alert" }, sentence(error.message));

/**
 * @param {Child} heading
 * @param {...Child} beside
 */
export const title = (heading, ...beside) => el("div", "title", el("h1", "", heading), beside);

/**
 * @param {string} className
 * @param {Child} heading
 * @param {...Child} children
 */
export const card = (className, heading, ...children) =>
  el("section", `card pane ${className}`, el("h2", "", heading), children);

/**
 * On a narrow screen, a table of the class `stacks` gives each cell a line, after its heading.
 * @param {string} className
 * @param {string[]} headings
 * @param {{className?: string, key?: string, cells: Child[]}[]} rows
 */
export function table(className, headings, rows) {
  const head = headings.map((heading) => el("th", { scope: "col" }, heading));
  const body = rows.map(({ className = "", key, cells }) =>
    el(
      "tr",
      { className, key },
      cells.map((cell, at) => el("td", { attributes: { "data-heading": headings[at] ?? "" } }, cell)),
    ),
  );
  return el("div", "frame", el("table", className, el("thead", "", el("tr", "", head)), el("tbody", "", body)));
}

/**
 * Draws what has been read, or says why it cannot. What may no longer be so is dimmed.
 * @template T
 * @param {import("./readings.js").Reading<T>} reading
 * @param {(value: T) => Child} view
 */
export function once({ value, error }, view) {
  // The banner says it when the sidecar as a whole has failed.
  const own = readStatus().error ? undefined : error;
  return [
    failure(own),
    value !== undefined && el("div", error ? "reading old" : "reading", view(value)),
    value === undefined && !error && el("p", "muted loading", "Reading…"),
  ];
}

export const isOperator = () => readStatus().value?.role === "operator";

/** Why nothing can be changed now, if so. */
export function whyOff() {
  if (readStatus().error) return "The sidecar does not answer";
  return isOperator() ? "" : "Read-only access cannot do this";
}

/**
 * A button that leads to a change, which only an operator can make.
 * @param {string} label
 * @param {string} className
 * @param {() => unknown} onclick
 * @param {string} [unless] A reason of its own to be off.
 */
export function action(label, className, onclick, unless = "") {
  const why = whyOff() || unless;
  return el("button", { type: "button", className, onclick, disabled: Boolean(why), title: why }, label);
}

/** @param {...Child} children */
export const buttons = (...children) => el("div", "buttons", children);

/**
 * @param {string} href
 * @param {...Child} children
 */
export const link = (href, ...children) => el("a", { href }, children);

/** @param {string} name */
export const topicLink = (name) => link(path`#/topics/${name}`, breakable(name));

/** @param {string[]} topics */
export function topicLinks(topics) {
  const [links, more] = [topics.map((topic) => el("div", "", topicLink(topic))), topics.length - MAX_TOPICS];
  const rest = more > 0 && el("details", "", el("summary", "", `${more} more`), links.slice(MAX_TOPICS));
  return [links.slice(0, MAX_TOPICS), rest];
}

/** @param {string} name */
export const policyLink = (name) => link(path`#/policies/${name}`, name);

/**
 * @param {string} topic
 * @param {string} change
 */
export const changeLink = (topic, change) =>
  link(withQuery(path`#/topics/${topic}`, { change }), el("code", "", change));

/** @param {import("./address.js").Query} filters */
export const lettersAddress = (filters) => withQuery("#/dead-letters", filters);

/**
 * A name that is broken after a dot, if it must be broken.
 * @param {string} name
 */
export const breakable = (name) => name.split(/(?<=\.)/).map((part) => [part, el("wbr", "")]);

/**
 * How long ago a time was.
 * @param {string} time
 * @param {string} [suffix]
 */
export function age(time, suffix = "") {
  const seconds = Math.max(0, Math.round((nowMs() - Date.parse(time)) / 1000));
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  let text = `${seconds} s`;
  if (hours >= 48) text = `${Math.floor(hours / 24)} days`;
  else if (hours) text = `${hours} h ${minutes % 60} min`;
  else if (minutes) text = `${minutes} min`;
  return el("time", { dateTime: time, title: CLOCK.format(new Date(time)) }, text + suffix);
}

const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {string} time */
export const clock = (time) => el("time", { dateTime: time, title: time }, CLOCK.format(new Date(time)));

/**
 * Pairs of a name and a value. A pair with no value is left out.
 * @param {Record<string, Child>} pairs
 */
export function facts(pairs) {
  const items = Object.entries(pairs).map(([name, it]) => it && el("div", "", el("dt", "", name), el("dd", "", it)));
  return el("dl", "facts", items);
}

/** The keys of those that are open. @type {Set<string>} */
const unfolded = new Set();

/**
 * Details that take work to draw, which is done only while they are open.
 * @param {string} key
 * @param {string} summary
 * @param {() => Child} view
 */
export function foldable(key, summary, view) {
  /** @param {ToggleEvent} event */
  function ontoggle({ newState }) {
    if (newState === "open") unfolded.add(key);
    else unfolded.delete(key);
    redraw();
  }
  const open = unfolded.has(key);
  return el("details", { open, ontoggle }, el("summary", "", summary), open && view());
}
