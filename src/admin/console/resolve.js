// Asks before a replay or a discard. Each counts its dead letters, and sends the bound of that count with the order,
// so that none which arrives afterwards is touched.

import { address, given, path, withQuery } from "./address.js";
import { call, get } from "./api.js";
import { ask } from "./dialog.js";
import { el } from "./dom.js";
import { breakable, count, note, number, prose, table } from "./parts.js";
import { reread } from "./readings.js";

/** The rule of a record that only waits its turn. */
export const QUEUED = "queued";

/** @param {string} topic */
export const jobsOf = (topic) => path`jobs?topic=${topic}&commands=true`;

/**
 * A topic's page shows its own jobs. From any other page, this leads to the job's.
 * @param {string} to
 * @param {object} body
 * @param {Record<string, string>} [conditions]
 */
export async function startJob(to, body, conditions) {
  /** @type {Api.Job} */
  const job = await call("POST", to, { body, conditions });
  const { section, name } = address();
  if (section === "topics") await reread(jobsOf(name));
  else location.hash = path`#/jobs/${job.id}`;
}

/**
 * @param {Api.Selection} select
 * @returns {Promise<Api.GroupList>}
 */
export const countLetters = (select) => get(withQuery("dead-letters/groups", select));

/** @param {Api.GroupList["groups"]} groups */
export const sum = (groups) => groups.reduce((total, group) => total + group.count, 0);

/** @param {Api.GroupList["groups"]} groups */
export function breakdown(groups) {
  if (!groups.length) return el("p", "", "None of these dead letters is waiting any more.");
  const rows = groups.map(({ topic, rule, change, count }) => ({
    cells: [breakable(topic), [rule, change && el("small", "", "change ", el("code", "", change))], number(count)],
  }));
  return table("breakdown", ["Topic", "Rule", "Events"], rows);
}

/**
 * @param {Api.Selection} select
 * @param {boolean} [isForced]
 */
export function askToReplay(select, isForced = false) {
  const force = el("input", { type: "checkbox", name: "force", defaultChecked: isForced });
  const risk = "That can put an old row on top of a newer one, or bring a deleted row back.";
  return ask({
    title: "Replay",
    read: () => countLetters(select),
    body: ({ groups, total }) => [
      breakdown(groups),
      total > 0 && [
        el("p", "muted", "Each is judged again, and written if it passes. Dead letters that arrive later are left."),
        el(
          "label",
          "check",
          force,
          el("span", "", "Also write those that cannot be proved safe", el("small", "", risk)),
        ),
      ],
    ],
    confirm: ({ total }) => total > 0 && `Replay ${count(total, "event")}`,
    act: ({ bound }, fields) =>
      startJob("replays", { select: given({ ...select, bound }), force: fields.has("force") }),
  });
}

/**
 * @param {Api.Selection} select
 * @param {string} [why]
 */
export function askToDiscard(select, why = "") {
  // Unless they are named, queued letters are not discarded, but go on.
  const spares = (/** @type {{rule: string}} */ { rule }) => rule === QUEUED && !select.rule && !select.id;
  /** @param {Api.GroupList} list */
  const chosen = ({ groups }) => groups.filter((group) => !spares(group));
  /** @param {Api.GroupList} list */
  const total = (list) => sum(chosen(list));
  const reason = el("input", { name: "why", defaultValue: why, required: true, pattern: ".*\\S.*", maxLength: 500 });
  return ask({
    title: "Discard",
    read: () => countLetters(select),
    body: (list) => [
      breakdown(chosen(list)),
      total(list) > 0 && [
        note("warn", "These events will never reach their consumers. Dead letters that arrive later are left."),
        list.groups.some(spares) &&
          el("p", "", prose(`${count(list.queued, "`queued` event")} behind them will be replayed.`)),
        el("label", "", "Reason, for the audit trail", reason),
      ],
    ],
    confirm: (list) => total(list) > 0 && `Discard ${count(total(list), "event")}`,
    isDestructive: true,
    act: ({ bound }, fields) => startJob("discards", { select: given({ ...select, bound }), why: fields.get("why") }),
  });
}
