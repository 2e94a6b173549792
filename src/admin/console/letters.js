// Dead letters across topics: a search, its pages, and a replay or a discard of all that it found.

import { given, path, withQuery } from "./address.js";
import { el } from "./dom.js";
import { TIMES, chosen, filterForm } from "./filters.js";
import { action, buttons, clock, count, isOperator, lettersAddress, link, note, number, once, table } from "./parts.js";
import { tag, title, topicLink } from "./parts.js";
import { read, readTopics } from "./readings.js";
import { QUEUED, askToDiscard, askToReplay } from "./resolve.js";
import { brief, content, descend, faultLine } from "./values.js";

/** @import {Query} from "./address.js" */

const PAGE = 50;
const VIEWS = [
  {
    name: "status",
    label: "Status",
    options: /** @type {[string, string][]} */ ([
      ["", "Waiting"],
      ["replayed", "Replayed"],
      ["discarded", "Discarded"],
      ["all", "All"],
    ]),
  },
  {
    name: "order",
    label: "Order",
    options: /** @type {[string, string][]} */ ([
      ["", "Oldest first"],
      ["newest", "Newest first"],
    ]),
  },
];

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return count(bytes, "byte");
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** @param {Api.DeadLetter} letter */
export const statusTag = ({ status }) =>
  tag(status === "waiting" ? "warn" : status === "replayed" ? "good" : "", status);

/** @param {Api.DeadLetter} letter */
function preview({ event, size_bytes, damage }) {
  if (damage) return "Damaged";
  if (!event?.is_whole) return size(size_bytes);
  return event.value && el("bdi", "", brief(descend(content(event.value), event.row ?? []) ?? null));
}

/**
 * @param {Api.DeadLetter[]} letters
 * @param {{hasTopics: boolean}} how
 */
export function lettersTable(letters, { hasTopics }) {
  const rows = letters.map((letter) => {
    const { id, topic, at, rule, status, event } = letter;
    const key = event ? (event.key ? brief(content(event.key)) : "No key") : id.slice(0, 12);
    return {
      key: id,
      cells: [
        el("a", { className: "key", href: path`#/dead-letters/${id}` }, el("bdi", "", key || '""')),
        [tag(rule === QUEUED ? "" : "bad", rule), " ", faultLine(letter)],
        el("span", "preview", event?.operation && [tag("", event.operation), " "], preview(letter)),
        ...(hasTopics ? [topicLink(topic)] : []),
        [clock(at), status !== "waiting" && [" ", statusTag(letter)]],
      ],
    };
  });
  const headings = [isOperator() ? "Key" : "Id", "Fault", "Event", ...(hasTopics ? ["Topic"] : []), "Refused"];
  return [
    rows.length > 0 && table("letters fixed stacks", headings, rows),
    !isOperator() && el("p", "muted", "Read-only access sees no row data."),
  ];
}

/**
 * The page `before` a letter is the one after it in the other order.
 * @param {Query} search
 * @param {Query} query
 * @returns {import("./readings.js").Reading<Api.DeadLetterList>}
 */
function readPage(search, { after, before, bound }) {
  const order = before ? (search.order === "newest" ? "oldest" : "newest") : search.order;
  const query = { ...search, order, bound, after: before ?? after, limit: String(PAGE) };
  const { value, error } = read(withQuery("dead-letters", query), 5000);
  if (!value || !before) return { value, error };
  const dead_letters = value.dead_letters.toReversed();
  return { value: { ...value, dead_letters, preceding: value.total - value.preceding - dead_letters.length }, error };
}

/**
 * @param {Query} search
 * @param {Api.DeadLetterList} list
 */
function paging(search, { dead_letters, preceding, total, bound }) {
  const last = preceding + dead_letters.length;
  const [before, after] = [dead_letters[0]?.id, dead_letters.at(-1)?.id];
  return el(
    "div",
    "foot",
    el("span", "muted", before && `${number(preceding + 1)} to ${number(last)} of ${number(total)}`),
    buttons(
      preceding > 0 && link(lettersAddress(search), "First"),
      preceding > 0 && before && link(lettersAddress({ ...search, bound, before }), "Previous"),
      last < total && after && link(lettersAddress({ ...search, bound, after }), "Next"),
    ),
  );
}

/** @returns {import("./filters.js").Filter[]} */
function filters() {
  const topics = readTopics().value?.topics ?? [];
  return [
    ...(isOperator() ? [{ name: "key", label: "Key", placeholder: '7 or {"id":7}' }] : []),
    { name: "topic", label: "Topic", suggestions: topics.filter((it) => it.waiting_dead_letters).map((it) => it.name) },
    { name: "rule", label: "Rule", suggestions: [...new Set(topics.flatMap(({ rules }) => rules))] },
    { name: "change", label: "Change", suggestions: topics.flatMap(({ waiting_changes }) => waiting_changes) },
  ];
}

/** @param {Query} query */
export function lettersPage(query) {
  const select = given({ ...chosen([...filters(), ...TIMES], query), key: query.key, id: query.id });
  const search = { ...select, ...chosen(VIEWS, query) };
  const page = readPage(search, query);
  const status = query.status ?? "waiting";
  const { total = 0, bound } = page.value ?? {};
  const heading = count(total, status === "all" ? "dead letter" : `${status} dead letter`);
  const actions = buttons(
    action(`Replay all ${number(total)}…`, "", () => askToReplay({ ...select, bound })),
    action(`Discard all ${number(total)}…`, "", () => askToDiscard({ ...select, bound })),
  );
  /** @param {Api.DeadLetterList} list */
  const view = (list) =>
    list.total
      ? [lettersTable(list.dead_letters, { hasTopics: true }), paging(search, list)]
      : el("p", "card rest muted", Object.keys(given(search)).length ? "No dead letter matches." : "Nothing waits.");
  return [
    title(page.value && !page.error ? heading : "Dead letters", total > 0 && status === "waiting" && actions),
    filterForm([...filters(), ...VIEWS, ...TIMES], query),
    query.id && note("", `Only ${count(query.id.split(",").length, "dead letter")} that the link names can match.`),
    once(page, view),
    page.error?.status === 409 && el("p", "", link(lettersAddress(search), "Start from the first page")),
  ];
}
