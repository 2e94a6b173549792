// One pending change: its count, its columns beside the baseline's, and its decision.

import { path } from "./address.js";
import { call, get } from "./api.js";
import { consumersSummary } from "./consumers.js";
import { ask } from "./dialog.js";
import { el } from "./dom.js";
import { action, buttons, clock, count, lettersAddress, link, note, number, once, prose } from "./parts.js";
import { sentence, table, tag } from "./parts.js";
import { read } from "./readings.js";
import { askToDiscard, askToReplay, breakdown, countLetters, startJob, sum } from "./resolve.js";

/** In a wider table, the columns that are the same stay folded away. */
const MAX_UNFOLDED_COLUMNS = 12;
const MAX_SUMMARY_LINES = 8;
const NOTES = {
  releasing:
    "The release has not finished, so new events still wait behind the old ones. " +
    "Unless it is running elsewhere, finish it here.",
  allowed: "Its events pass now, so there is nothing to decide. Those that were held still need a replay.",
  rejected: "Its events are refused. Discard those that wait, or approve it after all.",
  adapting:
    "Its events are rewritten to the baseline, and only those that do not fit are held. " +
    "Approve it once consumers are ready for the new schema.",
  waiting: "",
};
const TITLES = {
  releasing: "Approved change",
  allowed: "Allowed change",
  rejected: "Rejected change",
  adapting: "Adapted change",
  waiting: "Change",
};

/** @param {Api.Change} change */
function stageOf({ releasing, allowed, status, adapting }) {
  if (releasing) return "releasing";
  if (allowed) return "allowed";
  if (status === "rejected") return "rejected";
  return adapting ? "adapting" : "waiting";
}

/** @param {Api.Shape | null} shape */
export function typeOf(shape) {
  return shape ? [shape.sql_type, !shape.nullable && el("span", "muted", " not null")] : el("span", "muted", "—");
}

/** @param {Api.Difference} difference */
const verdict = ({ rule }) => tag(rule ? "bad" : "good", rule ?? "accepted");

/** @param {Api.ColumnChange} column */
function columnRow({ name, renamed_to, before, after, differences }) {
  const verdicts = differences.map((it) => el("div", "", verdict(it), before && after && prose(` ${it.summary}`)));
  return {
    className: differences.some(({ rule }) => rule) ? "refused" : differences.length ? "accepted" : "same",
    cells: [
      el(after ? "span" : "del", "", name, renamed_to && ` → ${renamed_to}`),
      typeOf(before),
      typeOf(after),
      verdicts,
    ],
  };
}

/**
 * @param {Api.Change} change
 * @param {Api.ChangeColumns} detail
 */
function diff(change, { columns, other_differences, registry_refused }) {
  /** @param {Api.ColumnChange[]} some */
  const draw = (some) => table("columns diff", ["Column", "Baseline", "New", "Verdict"], some.map(columnRow));
  const isFolded = columns.length > MAX_UNFOLDED_COLUMNS;
  const shown = columns.filter(({ differences }) => !isFolded || differences.length);
  const folded = columns.filter(({ differences }) => isFolded && !differences.length);
  return [
    shown.length > 0 && draw(shown),
    folded.length > 0 && el("details", "", el("summary", "", count(folded.length, "unchanged column")), draw(folded)),
    other_differences.map((it) => el("p", "", verdict(it), " ", prose(it.description))),
    !change.adapting &&
      registry_refused &&
      note("warn", sentence(`The schema is in quarantine until it is approved: ${registry_refused}`)),
  ];
}

/** @param {Api.Change} change */
const heldEvents = ({ waiting_events }) =>
  waiting_events === null ? "Events not counted yet" : count(waiting_events, "held event");

/**
 * Changes as a question lists them.
 * @param {Api.Change[]} changes
 */
export function changeList(changes) {
  const items = changes.map((change) => {
    const more = change.summary.slice(MAX_SUMMARY_LINES);
    const lines = (/** @type {string[]} */ some) => some.map((line) => el("div", "", prose(line)));
    return el(
      "li",
      "",
      lines(change.summary.slice(0, MAX_SUMMARY_LINES)),
      more.length > 0 && el("details", "", el("summary", "", count(more.length, "more difference")), lines(more)),
      el("small", "", heldEvents(change), ` · ${change.topic} · `, el("code", "", change.id)),
      change.status === "rejected" && [" ", tag("bad", "rejected")],
    );
  });
  return el("ul", "items", items);
}

/**
 * What an approval would affect. A release also goes through all of the topic's dead letters, so those are counted
 * afresh: each change's own, and the `others`.
 * @param {Api.Change} change
 * @param {boolean} replays
 */
async function readApproval({ id, topic }, replays) {
  /** @type {[Api.Approval, Api.GroupList | false]} */
  const [approval, letters] = await Promise.all([
    get(path`approval?changes=${id}`),
    replays && countLetters({ topic }),
  ]);
  if (!letters) return { ...approval, others: [] };
  /** @param {Api.Change} it */
  const counted = (it) => ({ ...it, waiting_events: sum(letters.groups.filter(({ change }) => change === it.id)) });
  const [changes, lets_through] = [approval.changes.map(counted), approval.lets_through.map(counted)];
  const others = letters.groups.filter(({ change }) => ![...changes, ...lets_through].some((it) => it.id === change));
  return { ...approval, changes, lets_through, others };
}

/**
 * @param {Api.Change} change
 * @param {boolean} replays
 */
function askToApprove(change, replays) {
  const { id, topic } = change;
  const effect = replays
    ? "The held events are written first, in order, with any more that arrive under an approved schema."
    : "New events then pass as they are, and are no longer rewritten.";
  return ask({
    title: replays ? "Approve and replay" : "Approve",
    read: () => readApproval(change, replays),
    body: ({ changes, lets_through, warnings, others }) => [
      changes.length > 1 && note("warn", "This change builds on earlier ones, so they are approved with it."),
      changeList(changes),
      lets_through.length > 0 && [note("warn", "The events of these would then pass too:"), changeList(lets_through)],
      warnings.map((warning) => note("warn", sentence(warning))),
      consumersSummary(topic),
      el("p", "muted", effect),
      others.length > 0 && [
        el("p", "muted", "These other dead letters are judged again, and wait on if they still break a rule:"),
        breakdown(others),
      ],
    ],
    confirm: ({ changes }) => `Approve ${count(changes.length, "change")}`,
    act: ({ etag, changes }) => {
      const conditions = { "If-Match": etag };
      if (!replays) return call("POST", path`changes/${id}/approve`, { conditions });
      return startJob("releases", { changes: changes.map((it) => it.id) }, conditions);
    },
  });
}

/** @param {Api.Change} change */
function askToReject(change) {
  const effect = change.adapting
    ? "Its events will no longer be adapted, and will be held."
    : "Its events go on being refused. Those that are held wait until you discard them.";
  return ask({
    title: "Reject",
    read: () => change,
    body: () => [changeList([change]), el("p", "muted", effect)],
    confirm: () => "Reject 1 change",
    isDestructive: true,
    act: () => call("POST", path`changes/${change.id}/reject`),
  });
}

/**
 * @param {Api.Change} change
 * @param {Api.Topic} topic
 */
function choices(change, { waiting_dead_letters }) {
  const select = { topic: change.topic, change: change.id };
  const release = () => askToApprove(change, true);
  const discard = action("Discard its events…", "", () => askToDiscard(select));
  const reject = action("Reject…", "", () => askToReject(change));
  switch (stageOf(change)) {
    case "releasing":
      return action("Finish the release…", "primary", release);
    case "allowed":
      return [action("Replay its events…", "primary", () => askToReplay(select)), discard];
    case "rejected":
      return [discard, action("Approve after all…", "", release)];
    default:
      if (waiting_dead_letters || !change.adapting) return [action("Approve and replay…", "primary", release), reject];
      return [action("Approve…", "primary", () => askToApprove(change, false)), reject];
  }
}

/**
 * @param {Api.Change} change
 * @param {Api.Topic} topic
 * @param {{isBusy: boolean, isLinked: boolean}} how
 */
export function changeCard(change, topic, { isBusy, isLinked }) {
  const { id, side, record_type, source_table, since, after, waiting_events } = change;
  const stage = stageOf(change);
  const held = heldEvents(change);
  /** @type {import("./readings.js").Reading<Api.ChangeColumns>} */
  const detail = read(path`changes/${id}`, 5000);
  return el(
    "section",
    { key: id, className: `card pane change ${stage} ${isLinked ? "target" : ""}` },
    el(
      "h2",
      "",
      `${TITLES[stage]} to the ${record_type ?? side}`,
      waiting_events ? link(lettersAddress({ topic: topic.name, change: id }), held) : el("span", "muted", held),
      change.adapting && el("span", "muted", `${number(change.adapted_events)} adapted`),
      el(
        "small",
        "",
        source_table !== topic.name && source_table && `${source_table} · `,
        el("code", "", id),
        " · ",
        clock(since),
      ),
    ),
    once(detail, (value) => diff(change, value)),
    change.not_adapted.map((why) => note("warn", prose(`It is not adapted, because ${why}.`))),
    side === "key" && note("warn", "Once approved, rows get new keys. Their old keys stay on the topic."),
    after.length > 0 && el("p", "muted", prose(`It builds on change \`${after.join("`, `")}\`, which waits too.`)),
    !isBusy && NOTES[stage] && (stage === "releasing" ? note("warn", NOTES[stage]) : el("p", "muted", NOTES[stage])),
    !isBusy && buttons(choices(change, topic)),
  );
}
