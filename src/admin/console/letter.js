// One dead letter, whole: why it was refused, its key and value with the fault marked, and what can be done.

import { path } from "./address.js";
import { correctionCard, isCorrecting, startCorrecting } from "./correction.js";
import { el } from "./dom.js";
import { size, statusTag } from "./letters.js";
import { action, buttons, capitalized, card, changeLink, clock, facts, isOperator, note, once } from "./parts.js";
import { sentence, table, tag, title, topicLink } from "./parts.js";
import { read } from "./readings.js";
import { askToDiscard, askToReplay } from "./resolve.js";
import { content, descend, faultLine, faultPath, members, whole } from "./values.js";

/** A wider object is shown as one value. */
const MAX_COLUMNS = 2000;

/**
 * The rest of the way to the fault, if that lies under `path`.
 * @param {Api.Step[] | undefined} fault
 * @param {Api.Step[]} path
 */
const under = (fault, path) => (path.every((step, at) => fault?.[at] === step) ? fault?.slice(path.length) : undefined);

/**
 * A line for each column, with its value in each of the rows at `paths`.
 * @param {unknown} value
 * @param {Record<string, Api.Step[]>} paths By their headings.
 * @param {Api.Step[] | undefined} fault
 * @param {string[]} [shownElsewhere]
 */
function columns(value, paths, fault, shownElsewhere = []) {
  const rows = Object.values(paths).map((path) => ({ row: members(descend(value, path)), fault: under(fault, path) }));
  const names = new Set(rows.flatMap(({ row, fault }) => [...(row?.keys() ?? []), ...(fault?.slice(0, 1) ?? [])]));
  if (names.size > MAX_COLUMNS || rows.some(({ row }) => !row)) return el("div", "value", whole(value, fault));
  const lines = [...names]
    .map(String)
    .filter((name) => !shownElsewhere.includes(name))
    .map((name) => ({
      className: rows.some(({ fault }) => under(fault, [name])) ? "refused" : "",
      cells: [name, ...rows.map(({ row, fault }) => whole(row?.get(name), under(fault, [name])))],
    }));
  return table("columns values fixed", ["Column", ...Object.keys(paths)], lines);
}

/**
 * A change event's rows stand side by side, and the rest of its envelope is folded.
 * @param {Api.Event} event
 * @param {Api.Step[] | undefined} fault
 */
function valueView({ value: shown, row }, fault) {
  const value = content(shown);
  const [first] = row ?? [];
  if (row?.length !== 1 || typeof first !== "string") return columns(value, { Value: [] }, fault);
  const names = [...new Set(["before", "after", first])].filter((name) => members(descend(value, [name])));
  const isInRows = names.some((name) => under(fault, [name])?.length);
  const rest = columns(value, { Value: [] }, isInRows ? undefined : fault, fault && !isInRows ? [] : names);
  return [
    columns(value, Object.fromEntries(names.map((name) => [capitalized(name), [name]])), fault),
    el("details", { open: Boolean(fault) && !isInRows }, el("summary", "", "The rest of the event"), rest),
  ];
}

/** @param {Api.DeadLetter} letter */
function eventCards({ event, record, size_bytes }) {
  if (!event) return !isOperator() && el("p", "muted", "Read-only access sees no row data.");
  /** @param {"key" | "value"} side */
  const faultOf = (side) => (event.fault?.side === side ? faultPath(event.fault) : undefined);
  const tooLarge = `At ${size(size_bytes)}, it is too large to show here. \`headgate dead-letters export\` gives it whole`;
  const headers = (record?.headers ?? []).map(([name, value]) => ({ cells: [name, whole(content(value))] }));
  return [
    card("key", "Key", columns(content(event.key), { Value: [] }, faultOf("key"))),
    card(
      "event",
      ["Value", event.operation && tag("", event.operation)],
      event.is_whole ? valueView(event, faultOf("value")) : note("", sentence(tooLarge)),
    ),
    headers.length > 0 && card("", "Headers", table("columns values fixed", ["Name", "Value"], headers)),
  ];
}

/** @param {Api.WholeLetter} letter */
function choices(letter) {
  const select = { id: letter.id, bound: letter.bound };
  const unless = letter.editable ? "" : "This record is damaged or too large to edit here";
  return buttons(
    !isCorrecting(letter) && action("Correct…", "", () => startCorrecting(letter), unless),
    action("Replay…", "", () => askToReplay(select)),
    action("Discard…", "", () => askToDiscard(select)),
  );
}

/** @param {Api.WholeLetter} letter */
function view(letter) {
  const { topic, status, resolved_at, resolved_by, resolved_why } = letter;
  const resolved = resolved_at && [clock(resolved_at), resolved_by && `, by ${resolved_by}`];
  return [
    card(
      "why",
      ["Refused as", tag("bad", letter.rule)],
      el("p", "", sentence(letter.reason)),
      el("p", "", faultLine(letter)),
      letter.damage && note("bad", sentence(letter.damage)),
      facts({
        Topic: [topicLink(topic), `, partition ${letter.partition}`],
        Refused: clock(letter.at),
        Policy: letter.policy,
        Change: letter.change && changeLink(topic, letter.change),
        Size: size(letter.size_bytes),
        [capitalized(status)]: resolved,
        Reason: resolved_why,
      }),
    ),
    isCorrecting(letter) && correctionCard(letter),
    eventCards(letter),
  ];
}

/** @param {string} id */
export function letterPage(id) {
  /** @type {import("./readings.js").Reading<Api.WholeLetter>} */
  const reading = read(path`dead-letters/${id}`, 10_000);
  const letter = reading.value;
  return [
    title(["Dead letter ", letter && statusTag(letter)], letter?.status === "waiting" && choices(letter)),
    el("p", "subtitle muted", el("code", "", id)),
    once(reading, view),
  ];
}
