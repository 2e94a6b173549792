// A dead letter's keys and values as text, with the faulty one marked.

import { Digits } from "./api.js";
import { el } from "./dom.js";
import { count } from "./parts.js";

/** @import {Child} from "./dom.js" */

const MAX_BRIEF_CHARS = 200;
const MAX_UNFOLDED_CHARS = 1000;

/**
 * An object's members, or undefined for any other value.
 * @param {unknown} value
 * @returns {Map<string, unknown> | undefined}
 */
export function members(value) {
  const isObject = value instanceof Object && !Array.isArray(value) && !(value instanceof Digits);
  return isObject ? new Map(Object.entries(value)) : undefined;
}

/** @param {{json?: unknown, text?: string, hex?: string, base64?: string} | null} shown */
export const content = (shown) => shown && (shown.json ?? shown.text ?? shown.hex ?? shown.base64 ?? null);

/**
 * @param {unknown} value
 * @param {Api.Step[]} path
 */
export const descend = (value, path) =>
  path.reduce((it, step) => (Array.isArray(it) ? it[Number(step)] : members(it)?.get(String(step))), value);

/** @param {unknown} value */
function textOf(value) {
  if (typeof value === "string") return value;
  return value instanceof Digits ? value.text : JSON.stringify(value);
}

/**
 * In one line: a row as its columns, and any other value as it is.
 * @param {unknown} value
 */
export function brief(value) {
  const columns = members(value);
  const text = columns ? [...columns].map(([name, it]) => `${name}: ${textOf(it)}`).join(", ") : textOf(value);
  return text.length > MAX_BRIEF_CHARS ? `${text.slice(0, MAX_BRIEF_CHARS)}…` : text;
}

/**
 * Long text is folded.
 * @param {string} text
 */
function folded(text) {
  if (text.length <= MAX_UNFOLDED_CHARS) return el("bdi", "", text);
  const summary = el("summary", "", el("bdi", "", brief(text)), " ", el("small", "", count(text.length, "character")));
  return el("details", "long", summary, el("bdi", "", text));
}

/**
 * @param {unknown} value
 * @param {Api.Step[]} [fault] The way from this value to the faulty one, if that is in it.
 * @param {boolean} [isInner] Inside an array or an object, text has quotes.
 * @returns {Child}
 */
export function whole(value, fault, isInner) {
  if (value === undefined) return fault && el("mark", "", "missing");
  const [step, ...rest] = fault ?? [];
  const parts = Array.isArray(value) ? new Map(value.entries()) : members(value);
  if (step === undefined || !parts) {
    const text = value === null ? el("i", "muted", "null") : folded(isInner ? JSON.stringify(value) : textOf(value));
    return fault ? el("mark", "", value === "" ? '""' : text) : text;
  }
  /** @param {Api.Step} name */
  const label = (name) => (Array.isArray(value) ? "" : `${JSON.stringify(name)}:`);
  /** @param {[Api.Step, unknown][]} some */
  const plain = (some) => some.map(([name, it]) => label(name) + JSON.stringify(it)).join(",");
  const all = [...parts];
  const found = all.findIndex(([name]) => name === step);
  const at = found < 0 ? all.length : found;
  const [before, after] = [plain(all.slice(0, at)), plain(all.slice(at + 1))];
  return [
    Array.isArray(value) ? "[" : "{",
    before && folded(`${before},`),
    label(step),
    whole(all[at]?.[1], rest, true),
    after && folded(`,${after}`),
    Array.isArray(value) ? "]" : "}",
  ];
}

/**
 * The way to the faulty value, which may be one that is missing.
 * @param {Api.Fault} fault
 */
export const faultPath = ({ path, missing }) => (missing === null ? path : [...path, missing]);

/**
 * Names the fault's place and, if the answer holds it, gives its value: `after.total = 12.34`.
 * @param {Api.DeadLetter} letter
 */
export function faultLine({ event, path }) {
  const fault = event?.is_whole || event?.fault?.side === "key" ? event.fault : undefined;
  if (!fault) return path && el("bdi", "fault", path);
  const steps = faultPath(fault).map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`));
  const place = fault.side === "key" || !steps.length ? fault.side + steps.join("") : steps.join("").replace(/^\./, "");
  const found =
    fault.missing === null ? [" = ", el("mark", "", el("bdi", "", brief(fault.found) || '""'))] : " is missing";
  return el("span", "fault", el("bdi", "", place), found);
}
