// One topic, opened: its pending changes column by column, sample events, and what can be done.

import { call, get, path } from "./api.js";
import { action, clock, count, el, failure, fill, messageOf, prose, row, table } from "./dom.js";
import { QUEUED, SAMPLES, samples } from "./letters.js";
import { jobPanel } from "./replay.js";
import { verificationSection } from "./verification.js";

/**
 * @typedef {import("./api.js").Change} Change
 * @typedef {import("./api.js").Topic} Topic
 */

/** In a wider table, the columns that are the same stay folded away. */
const MAX_UNFOLDED_COLUMNS = 12;
const QUEUE_NOTE =
  "This topic keeps strict order. Its `queued` events only wait behind an earlier dead letter, " +
  "and go on once that is replayed or discarded.";
const ADAPTING_NOTE =
  "Its events are rewritten to the baseline, and only those that do not fit are held. " +
  "Approve it once consumers are ready for the new schema.";
const UNFINISHED_NOTE =
  "The release has not finished, so new events still wait behind the old ones. " +
  "Unless it is running elsewhere, finish it here.";

/** @param {import("./api.js").Shape | null} shape */
function typeOf(shape) {
  return shape
    ? el("span", "", shape.type, !shape.nullable && el("span", "muted", " not null"))
    : el("span", "muted", "—");
}

/** @param {import("./api.js").Difference} difference */
function verdict({ rule, description }) {
  return el("span", { className: rule ? "tag bad" : "tag good", title: description }, rule ?? "accepted");
}

/** @param {Change} change */
function diff(change) {
  const headings = ["Column", "Baseline", "New", ""];
  /** @param {import("./api.js").ColumnChange} column */
  const line = ({ name, before, after, differences }) => {
    const tone = differences.some(({ rule }) => rule) ? "refused" : differences.length ? "accepted" : "";
    const words = before && after ? differences.map(({ description }) => el("small", "", prose(description))) : [];
    return row(
      tone,
      el(after ? "span" : "del", "", name),
      typeOf(before),
      typeOf(after),
      el("span", "", ...differences.map(verdict), ...words),
    );
  };
  const isFolded = change.columns.length > MAX_UNFOLDED_COLUMNS;
  const shown = change.columns.filter(({ differences }) => !isFolded || differences.length);
  const folded = change.columns.filter(({ differences }) => isFolded && !differences.length);
  return [
    shown.length > 0 && table("columns", headings, shown.map(line)),
    folded.length > 0 &&
      el(
        "details",
        "",
        el("summary", "", count(folded.length, "unchanged column")),
        table("columns", headings, folded.map(line)),
      ),
    ...change.other_differences.map((it) => el("p", "", verdict(it), " ", prose(it.description))),
    change.adapting
      ? el("p", "muted", ADAPTING_NOTE)
      : change.registry_refused && failure(`The registry refused this schema: ${change.registry_refused}`),
    ...(change.not_adapted ?? []).map((why) => el("p", "note", prose(`It is not adapted, because ${why}.`))),
    change.side === "key" && el("p", "note", "Once approved, rows get new keys. Their old keys stay on the topic."),
  ];
}

/** @param {import("./api.js").Baseline} baseline */
function baselineSection({ side, record_type, format, revision, columns }) {
  const rows = columns.map((column) => row("", column.name, typeOf(column)));
  return el(
    "section",
    "",
    el("h2", "", `Baseline of the ${record_type ?? side}`, el("small", "", `${format}, revision ${revision}`)),
    rows.length > 0 && table("columns", ["Column", "Type"], rows),
  );
}

/** @param {import("./api.js").Governance} governance */
function governor({ policy, source, why }) {
  const name = policy && source !== "built-in" ? el("a", { href: path`#/policies/${policy}` }, policy) : policy;
  return el(
    "p",
    "governor muted",
    name ? el("span", "", "Policy ", el("strong", "", name)) : "No policy",
    ": ",
    prose(why),
    ".",
  );
}

/** @param {string} name */
export function topicPanel(name) {
  const [body, buttons, notice, footer] = [el("div", "sides"), el("div", "buttons"), el("div", ""), el("div", "")];
  const [notes, verified] = [el("div", ""), el("div", "")];
  const jobs = jobPanel(name);
  /** What the panel was drawn from. It is drawn again only when that changes. */
  let [drawn, drawnVerification] = ["", ""];

  const select = { topic: name };

  /** @param {Change[]} changes */
  const release = (changes) => jobs.start("releases", { changes: changes.map(({ id }) => id) });

  /** @param {Change} change */
  function changeSection(change) {
    const isRejected = change.status === "rejected";
    const waiting = change.adapting ? "Adapted change" : "Change";
    const kind = isRejected ? "Rejected change" : change.releasing ? "Approved change" : waiting;
    const title = `${kind} to the ${change.record_type ?? change.side}`;
    return el(
      "section",
      "",
      el("h2", "", title, el("small", "", el("code", "", change.id), " · ", clock(change.since))),
      ...diff(change),
      isRejected &&
        el(
          "div",
          "buttons",
          action("Approve after all, and replay", "", notice, () => release([change])),
        ),
    );
  }

  /**
   * @param {Change[]} waiting
   * @param {string[]} rules Those of the waiting dead letters.
   */
  function choices(waiting, rules) {
    const undecided = waiting.filter(({ releasing }) => !releasing);
    const approve = async () => {
      for (const { id } of undecided) await call("POST", path`changes/${id}/approve`);
      dispatchEvent(new Event("stale"));
    };
    const reject = async () => {
      const isAdapting = undecided.some(({ adapting }) => adapting);
      if (isAdapting && !confirm(`The events of ${name} will no longer be adapted, and will be held. Reject?`)) return;
      for (const { id } of undecided) await call("POST", path`changes/${id}/reject`);
      dispatchEvent(new Event("stale"));
    };
    const discard = async () => {
      const queue = rules.includes(QUEUED) ? " The queued events behind them are not discarded, and go on." : "";
      const why = prompt(`The refused events of ${name} will never be replayed.${queue} Why?`);
      if (why !== null) await jobs.start("discards", { select, why });
    };
    if (undecided.length) {
      const needsNoReplay = !rules.length && waiting.every(({ adapting, releasing }) => adapting && !releasing);
      return [
        needsNoReplay
          ? action("Approve", "primary", notice, approve)
          : action("Approve and replay", "primary", notice, () => release(waiting)),
        action("Reject", "", notice, reject),
      ];
    }
    if (waiting.length) return [action("Finish the release", "primary", notice, () => release(waiting))];
    return [
      rules.length > 0 && action("Replay", "primary", notice, () => jobs.start("replays", { select })),
      rules.some((rule) => rule !== QUEUED) && action("Discard…", "", notice, discard),
    ];
  }

  /**
   * @param {Topic} topic
   * @param {{id: string}[]} pending
   */
  async function draw(topic, pending) {
    const hasLetters = topic.waiting_dead_letters > 0;
    /** @type {import("./api.js").Governance} */
    const governance = await get(path`topics/${name}/policy`);
    /** @type {Change[]} */
    const changes = await Promise.all(pending.map(({ id }) => get(path`changes/${id}`)));
    /** @type {{baselines: import("./api.js").Baseline[]}} */
    const { baselines } = changes.length ? { baselines: [] } : await get(path`topics/${name}`);
    const events = el("section", "", el("h2", "", "Waiting events"), el("p", "muted", "Reading the dead letters…"));
    const sections = [...changes.map(changeSection), ...baselines.map(baselineSection).reverse()];
    fill(body, ...(hasLetters ? [sections.length > 0 && el("div", "", ...sections), events] : sections));
    fill(
      buttons,
      ...choices(
        changes.filter(({ status }) => status === "waiting"),
        topic.rules,
      ),
    );
    const isUnfinished = !jobs.isRunning() && changes.some(({ releasing }) => releasing);
    fill(
      notes,
      topic.rules.includes(QUEUED) && el("p", "muted", prose(QUEUE_NOTE)),
      isUnfinished && el("p", "note", UNFINISHED_NOTE),
    );
    fill(footer, governor(governance));
    if (hasLetters)
      samples(name).then(
        (found) => fill(events, ...found),
        (error) => fill(events, failure(messageOf(error))),
      );
  }

  return {
    node: el("div", "panel", body, notice, jobs.node, notes, el("div", "foot", buttons, footer), verified),
    /** @param {Topic} topic */
    async refresh(topic) {
      const verification = JSON.stringify(topic.verification);
      if (verification !== drawnVerification) fill(verified, verificationSection(name, topic.verification, notice));
      drawnVerification = verification;
      await jobs.refresh();
      buttons.hidden = jobs.isRunning();
      const sampled = Math.min(topic.waiting_dead_letters, SAMPLES);
      /** @type {{changes: {id: string}[]}} */
      const { changes } = await get(path`changes?topic=${name}`);
      // These grow with each batch, and the topic's line shows them.
      const isCount = (/** @type {string} */ key) => key === "adapted_events" || key === "refused_events";
      const shown = [changes, topic.rules, topic.policy, sampled, jobs.isRunning()];
      const now = JSON.stringify(shown, (key, value) => (isCount(key) ? undefined : value));
      if (now !== drawn) await draw(topic, changes);
      drawn = now;
    },
  };
}
