// The audit trail, newest first: who did what, and to how many events.

import { given, path, withQuery } from "./address.js";
import { lineDiff } from "./diff.js";
import { el } from "./dom.js";
import { TIMES, chosen, filterForm } from "./filters.js";
import { buttons, capitalized, clock, foldable, link, number, once, policyLink, prose, table } from "./parts.js";
import { tag, title, topicLinks } from "./parts.js";
import { read } from "./readings.js";
import { verifiedTag } from "./session.js";

const PAGE = 50;

/** @param {string} action */
const words = (action) => capitalized(action.replaceAll("-", " "));

/** @param {Api.AuditEntry} entry */
function detail({ offset, what, why, change, permit, revision, before, after }) {
  const ids = Object.entries({ change, permit, revision }).filter(([, id]) => id !== null);
  return [
    what && el("div", "", prose(what)),
    why && el("div", "", el("q", "", why)),
    (before !== null || after !== null) && foldable(`audit/${offset}`, "The edit", () => lineDiff(before, after)),
    ids.length > 0 && el("small", "", ids.map((pair) => pair.join(" ")).join(" · ")),
  ];
}

/** @param {Api.AuditEntry} entry */
function row(entry) {
  const { at, action, job, state, policy, topics, events, by, verified } = entry;
  return {
    key: String(entry.offset),
    cells: [
      clock(at),
      [
        job ? link(path`#/jobs/${job}`, words(action)) : words(action),
        state && state !== "done" && [" ", tag("warn", state)],
      ],
      [policy && policyLink(policy), topicLinks(topics)],
      detail(entry),
      events !== null && number(events),
      // The tag says what the name's ending does.
      [by.replace(`, verified by ${verified})`, ")"), " ", verifiedTag(verified)],
    ],
  };
}

/** @returns {import("./filters.js").Filter[]} */
function filters() {
  /** @type {string[]} */
  const actions = read("openapi.json", Infinity).value?.components.schemas.Action.enum ?? [];
  const options = actions.map((action) => /** @type {[string, string]} */ ([action, words(action)]));
  return [
    { name: "action", label: "What", options: [["", "Anything"], ...options] },
    { name: "by", label: "Who" },
    { name: "topic", label: "Topic" },
    { name: "policy", label: "Policy" },
    { name: "change", label: "Change" },
    ...TIMES,
  ];
}

/** @param {import("./address.js").Query} query */
export function auditPage(query) {
  const search = given(chosen(filters(), query));
  /** @type {import("./readings.js").Reading<{entries: Api.AuditEntry[], next: number | null}>} */
  const trail = read(withQuery("audit", { ...search, before: query.before, limit: String(PAGE) }), 3000);
  const none = Object.keys(search).length ? "No act matches." : "Nobody has changed anything yet.";
  return [
    title("Audit trail"),
    filterForm(filters(), query),
    once(trail, ({ entries, next }) => [
      entries.length
        ? table("audit fixed stacks", ["When", "What", "Of", "Detail", "Events", "Who"], entries.map(row))
        : el("p", "card rest muted", none),
      buttons(
        query.before && link(withQuery("#/audit", search), "Newest"),
        next !== null && link(withQuery("#/audit", { ...search, before: String(next) }), "Older"),
      ),
    ]),
  ];
}
