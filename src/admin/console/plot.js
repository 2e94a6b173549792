// The small plot of the last five minutes: delivered records, with refused ones on top.

import { shape } from "./dom.js";

const HEIGHT = 28;

/** @param {Api.Rates} rates */
export function plot({ delivered, refused }) {
  const totals = delivered.map((number, at) => number + (refused[at] ?? 0));
  const peak = Math.max(1, ...totals);
  /** A single record still shows beside a burst. @param {number} number */
  const height = (number) => number && Math.max(1.5, (number / peak) * (HEIGHT - 2));
  const bars = { delivered: "", refused: "" };
  delivered.forEach((number, at) => {
    const [low, high] = [height(number), height(refused[at] ?? 0)];
    bars.delivered += `M${at * 3} ${HEIGHT}h2v${-low}h-2z`;
    bars.refused += `M${at * 3} ${HEIGHT - low}h2v${-high}h-2z`;
  });
  /** @param {number[]} numbers */
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  const attributes = {
    class: "plot",
    viewBox: `0 0 ${Math.max(1, totals.length * 3)} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${sum(delivered)} delivered and ${sum(refused)} refused in the last five minutes`,
  };
  return shape(
    "svg",
    attributes,
    Object.entries(bars).map(([kind, d]) => shape("path", { class: kind, d })),
  );
}

/**
 * Records a second, over the last two steps that are complete.
 * @param {Api.Rates} rates
 */
export function rate({ step_seconds, delivered, refused }) {
  const records = [...delivered.slice(-3, -1), ...refused.slice(-3, -1)].reduce((a, b) => a + b, 0);
  const format = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 });
  return `${format.format(records / (2 * step_seconds))}/s`;
}
