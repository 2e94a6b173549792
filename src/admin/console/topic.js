// One topic, opened: its pending changes column by column, sample events, and what can be done.

import { call, get, path } from "./api.js";
import { action, clock, count, el, failure, fill, messageOf, prose, row, table } from "./dom.js";
import { SAMPLES, samples } from "./letters.js";
import { jobPanel } from "./replay.js";

/**
 * @typedef {import("./api.js").Change} Change
 * @typedef {import("./api.js").Topic} Topic
 */

/** In a wider table, the columns that are the same stay folded away. */
const MAX_UNFOLDED_COLUMNS = 12;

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
    change.registry_refused && failure(`The registry refused this schema: ${change.registry_refused}`),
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
  const jobs = jobPanel(name);
  /** What the panel was drawn from. It is drawn again only when that changes. */
  let drawn = "";

  /** @param {Change[]} changes */
  async function approveAndReplay(changes) {
    try {
      for (const { id } of changes) {
        /** @type {{warnings: string[]}} */
        const { warnings } = await call("POST", path`changes/${id}/approve`);
        notice.append(...warnings.map((warning) => el("p", "note", prose(warning))));
      }
      await jobs.start("replays", {});
    } finally {
      dispatchEvent(new Event("stale"));
    }
  }

  /** @param {Change} change */
  function changeSection(change) {
    const isRejected = change.status === "rejected";
    const title = `${isRejected ? "Rejected change" : "Change"} to the ${change.record_type ?? change.side}`;
    return el(
      "section",
      "",
      el("h2", "", title, el("small", "", el("code", "", change.id), " · ", clock(change.since))),
      ...diff(change),
      isRejected &&
        el(
          "div",
          "buttons",
          action("Approve after all, and replay", "", notice, () => approveAndReplay([change])),
        ),
    );
  }

  /**
   * @param {Change[]} waiting
   * @param {boolean} hasLetters
   */
  function choices(waiting, hasLetters) {
    const reject = async () => {
      for (const { id } of waiting) await call("POST", path`changes/${id}/reject`);
      dispatchEvent(new Event("stale"));
    };
    const discard = async () => {
      const why = prompt(`The waiting dead letters of ${name} will never be replayed. Why?`);
      if (why !== null) await jobs.start("discards", { why });
    };
    if (waiting.length) {
      return [
        action("Approve and replay", "primary", notice, () => approveAndReplay(waiting)),
        action("Reject", "", notice, reject),
      ];
    }
    return hasLetters
      ? [action("Replay", "primary", notice, () => jobs.start("replays", {})), action("Discard…", "", notice, discard)]
      : [];
  }

  /** @param {Topic} topic */
  async function draw(topic) {
    const hasLetters = topic.waiting_dead_letters > 0;
    /** @type {[{changes: {id: string}[]}, import("./api.js").Governance]} */
    const [list, governance] = await Promise.all([get(path`changes?topic=${name}`), get(path`topics/${name}/policy`)]);
    /** @type {Change[]} */
    const changes = await Promise.all(list.changes.map(({ id }) => get(path`changes/${id}`)));
    /** @type {{baselines: import("./api.js").Baseline[]}} */
    const { baselines } = changes.length ? { baselines: [] } : await get(path`topics/${name}`);
    const events = el("section", "", el("h2", "", "Waiting events"), el("p", "muted", "Reading the dead letters…"));
    const sections = [...changes.map(changeSection), ...baselines.map(baselineSection).reverse()];
    fill(body, ...(hasLetters ? [sections.length > 0 && el("div", "", ...sections), events] : sections));
    fill(
      buttons,
      ...choices(
        changes.filter(({ status }) => status === "waiting"),
        hasLetters,
      ),
    );
    fill(footer, governor(governance));
    if (hasLetters)
      samples(name).then(
        (found) => fill(events, ...found),
        (error) => fill(events, failure(messageOf(error))),
      );
  }

  return {
    node: el("div", "panel", body, notice, jobs.node, el("div", "foot", buttons, footer)),
    /** @param {Topic} topic */
    async refresh(topic) {
      await jobs.refresh();
      buttons.hidden = jobs.isRunning();
      const sampled = Math.min(topic.waiting_dead_letters, SAMPLES);
      const now = JSON.stringify([topic.waiting_changes, topic.rules, topic.policy, sampled, jobs.isRunning()]);
      if (now !== drawn) await draw(topic);
      drawn = now;
    },
  };
}
