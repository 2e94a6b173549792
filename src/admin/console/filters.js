// A form whose fields are the query of the page's address.

import { address, withQuery } from "./address.js";
import { el } from "./dom.js";
import { refresh } from "./readings.js";

/**
 * @typedef {object} Filter
 * @property {string} name
 * @property {string} label
 * @property {[string, string][]} [options] Each value with its label. The first is the default, whose value is empty.
 * @property {string[]} [suggestions]
 * @property {string} [placeholder]
 * @property {boolean} [isTime]
 */

/** @type {Filter[]} */
export const TIMES = [
  { name: "since", label: "From", isTime: true },
  { name: "until", label: "Before", isTime: true },
];

/**
 * The address holds a time in UTC, so that a link means the same everywhere. The field shows it in the browser's zone.
 * @param {string} time
 */
function localTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19) ?? "";
}

/**
 * @param {Filter} filter
 * @param {string} value
 */
function field({ name, options, suggestions, placeholder = "", isTime }, value) {
  if (isTime) return el("input", { name, type: "datetime-local", step: "1", value: localTime(value) });
  if (options) {
    const onchange = (/** @type {Event} */ event) =>
      /** @type {HTMLSelectElement} */ (event.target).form?.requestSubmit();
    const choices = options.map(([it, label]) => el("option", { key: it, value: it, selected: it === value }, label));
    return el("select", { name, onchange }, choices);
  }
  const list = `${name}-suggestions`;
  return [
    el("input", { name, value, placeholder, autocomplete: "off", spellcheck: false, attributes: { list } }),
    el(
      "datalist",
      { id: list },
      suggestions?.map((value) => el("option", { value })),
    ),
  ];
}

/**
 * @param {Filter[]} filters
 * @param {import("./address.js").Query} query
 */
export function filterForm(filters, query) {
  const page = `#/${address().section}`;
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
    const values = filters.map(({ name, isTime }) => {
      const text = String(fields.get(name)).trim();
      return [name, isTime ? new Date(text).toJSON() : text];
    });
    const to = withQuery(page, Object.fromEntries(values));
    if (to === location.hash) void refresh();
    else location.hash = to;
  }
  return el(
    "form",
    { className: "card pane filters", role: "search", onsubmit, onreset: () => (location.hash = page) },
    filters.map((it) =>
      el("label", it.isTime ? "time" : "", el("span", "", it.label), field(it, query[it.name] ?? "")),
    ),
    el("div", "buttons", el("button", "primary", "Search"), el("button", { type: "reset" }, "Clear")),
  );
}

/**
 * The part of a query that these filters name.
 * @param {Filter[]} filters
 * @param {import("./address.js").Query} query
 */
export const chosen = (filters, query) => Object.fromEntries(filters.map(({ name }) => [name, query[name]]));
