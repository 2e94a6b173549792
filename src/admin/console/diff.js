// Two texts, line by line.

import { el } from "./dom.js";

/** Past this many pairs of lines, the parts that differ are shown whole, one after the other. */
const MAX_PAIRS = 1_000_000;
const CONTEXT_LINES = 2;

/** @typedef {{tag: "span" | "del" | "ins", text: string}} Line */

/**
 * Keeps the longest run of lines that both have, in order.
 * @param {string[]} old
 * @param {string[]} now
 */
function align(old, now) {
  const width = now.length + 1;
  const common = new Uint32Array(old.length * width > MAX_PAIRS ? 0 : (old.length + 1) * width);
  /** How many lines the texts share from these two on. @param {number} a @param {number} b */
  const shared = (a, b) => common[a * width + b] ?? 0;
  for (let a = common.length ? old.length - 1 : -1; a >= 0; a--) {
    for (let b = now.length - 1; b >= 0; b--) {
      common[a * width + b] =
        old[a] === now[b] ? shared(a + 1, b + 1) + 1 : Math.max(shared(a + 1, b), shared(a, b + 1));
    }
  }
  /** @type {Line[]} */
  const lines = [];
  for (let [a, b] = [0, 0]; a < old.length || b < now.length;) {
    const isRemoved = b === now.length || (a < old.length && shared(a + 1, b) >= shared(a, b + 1));
    const tag = old[a] === now[b] ? "span" : isRemoved ? "del" : "ins";
    lines.push({ tag, text: (tag === "ins" ? now[b] : old[a]) ?? "" });
    if (tag !== "ins") a++;
    if (tag !== "del") b++;
  }
  return lines;
}

/** @param {string | null} text */
const linesOf = (text) => (text ? text.replace(/\r?\n$/, "").split(/\r?\n/) : []);

/**
 * @param {string | null} before
 * @param {string | null} after
 */
export function lineDiff(before, after) {
  const lines = align(linesOf(before), linesOf(after));
  if (lines.every(({ tag }) => tag === "span")) return el("p", "muted", "The text is the same.");
  /** @param {number} at */
  const isNear = (at) =>
    lines.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some((it) => it.tag !== "span");
  const shown = lines.map(({ tag, text }, at) =>
    isNear(at) ? el(tag, "", text) : (!at || isNear(at - 1)) && el("i", "", "…"),
  );
  return el("div", "lines", shown);
}
