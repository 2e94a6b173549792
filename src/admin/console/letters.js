// A topic's oldest waiting dead letters, as rows of its table where they are change events.

import { Digits, get, path, session } from "./api.js";
import { count, el, prose, row, table } from "./dom.js";

/** @typedef {import("./api.js").DeadLetter} DeadLetter */

export const SAMPLES = 5;
/** The rule of a record that only waits its turn. */
export const QUEUED = "queued";
const MAX_COLUMNS = 40;
const MAX_CELL_CHARS = 200;
const OPERATIONS = new Map([
  ["c", "insert"],
  ["u", "update"],
  ["d", "delete"],
  ["r", "snapshot"],
  ["t", "truncate"],
]);

/**
 * @param {unknown} value
 * @returns {Map<string, unknown> | undefined}
 */
function members(value) {
  const isObject = value instanceof Object && !Array.isArray(value) && !(value instanceof Digits);
  return isObject ? new Map(Object.entries(value)) : undefined;
}

/** @param {unknown} value */
function cell(value) {
  if (value === undefined) return "";
  if (value === null) return el("i", "muted", "null");
  const text = (typeof value === "string" ? value : value instanceof Digits ? value.text : JSON.stringify(value)).slice(
    0,
    MAX_CELL_CHARS,
  );
  return el("bdi", { title: text }, text);
}

/**
 * What happened, and the columns that it happened to.
 * @param {DeadLetter} letter
 * @returns {{what: string, columns: Map<string, unknown>}}
 */
function read({ record, damage, size_bytes }) {
  if (!record) return { what: count(size_bytes, "byte"), columns: new Map() };
  /** @param {import("./api.js").Data} data */
  const content = (data) => data && (data.json ?? data.text ?? data.base64 ?? null);
  const [key, value] = [record.readable_key ?? content(record.key), record.readable_value ?? content(record.value)];
  const fields = members(value);
  const operation = OPERATIONS.get(String(fields?.has("source") && fields.get("op")));
  if (fields && operation) {
    return { what: operation, columns: members(fields.get("after")) ?? members(fields.get("before")) ?? new Map() };
  }
  const what = damage ? "damaged" : record.value ? "record" : "tombstone";
  return {
    what,
    columns:
      fields ??
      new Map([
        ["key", key],
        ["value", value],
      ]),
  };
}

/** @param {string} topic */
export async function samples(topic) {
  /** @type {{dead_letters: DeadLetter[], next: string | null}} */
  const { dead_letters, next } = await get(path`dead-letters?topic=${topic}&limit=${String(SAMPLES)}`);
  const events = dead_letters.map((letter) => ({ letter, ...read(letter) }));
  const names = [...new Set(events.flatMap(({ columns }) => [...columns.keys()]))].slice(0, MAX_COLUMNS);
  const rows = events.map(({ letter, what, columns }) => {
    const tags = el("span", "", el("span", "tag", what), letter.rule === QUEUED && el("span", "tag", QUEUED));
    const line = row("", tags, ...names.map((name) => cell(columns.get(name))));
    const faulty = names.findIndex((name) => [name, `after.${name}`, `before.${name}`].includes(letter.path));
    if (faulty >= 0) line.cells[faulty + 1]?.classList.add("refused");
    return line;
  });
  // A pending change says the same in its own table, and the panel explains a queue.
  const reasons = new Set(
    dead_letters.filter(({ change, rule }) => !change && rule !== QUEUED).map(({ reason }) => reason),
  );
  return [
    el("h2", "", "Waiting events", next && el("small", "", `the oldest ${dead_letters.length}`)),
    session.isOperator
      ? table("events", ["", ...names], rows)
      : el("p", "muted", "The read-only token sees no row data."),
    ...[...reasons].map((reason) => el("p", "note", prose(reason))),
  ];
}
