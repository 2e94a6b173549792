// Releases, replays and discards: their progress, their outcome, and the way on for what they left.

import { path, withQuery } from "./address.js";
import { call } from "./api.js";
import { ask } from "./dialog.js";
import { el } from "./dom.js";
import { action, age, buttons, capitalized, card, clock, count, facts, lettersAddress, link, note } from "./parts.js";
import { number, once, sentence, table, tag, title, topicLink, topicLinks } from "./parts.js";
import { read, refresh } from "./readings.js";
import { askToDiscard, askToReplay, jobsOf } from "./resolve.js";

const FOLLOW_MS = 500;
const DOING = { replay: "Replaying", release: "Replaying", discard: "Discarding" };
const OUTDATED = {
  "later-job": "A later job has run since, so this may no longer be so.",
  "new-dead-letters": "More dead letters have arrived since.",
};

/** The jobs that were running when they were last drawn. @type {Set<string>} */
const running = new Set();

/**
 * Reads closely while a job runs. Its end changes all that the page shows.
 * @template T
 * @param {string} to
 * @param {(value: T) => Api.Job[]} jobsIn
 * @returns {import("./readings.js").Reading<T>}
 */
function follow(to, jobsIn) {
  const { value } = read(to);
  const jobs = value ? jobsIn(value) : [];
  for (const { id, state } of jobs) {
    if (state === "running") running.add(id);
    else if (running.delete(id)) void refresh();
  }
  return read(to, jobs.some(({ id }) => running.has(id)) ? FOLLOW_MS : undefined);
}

/** @param {{jobs: Api.Job[]}} list */
const written = ({ jobs }) => jobs.filter(({ dry_run }) => !dry_run);

/** @param {string} topic */
export function newestJob(topic) {
  const { value } = follow(jobsOf(topic), written);
  const jobs = value ? written(value) : [];
  return jobs.find(({ state }) => state === "running") ?? jobs[0];
}

/** @param {Api.Job} job */
function result({ kind, corrected, progress: { replayed, discarded, rewritten, skipped, outranked } }) {
  const queue = replayed ? `, and replayed ${count(replayed, "queued event")}` : "";
  const done =
    kind === "discard"
      ? `Discarded ${count(discarded, "event")}${queue}`
      : `Replayed ${count(replayed, corrected ? "corrected event" : "event")}`;
  return [
    `${done}${rewritten ? `, and wrote ${count(rewritten, "newer record")} of their keys again` : ""}.`,
    outranked > 0 && ` Did not write ${count(outranked, "event")} that a truncate came after.`,
    skipped > outranked && ` Skipped ${number(skipped - outranked)} as repeated, aborted or already resolved.`,
  ];
}

/** @param {Api.Job} job */
const isComplete = ({ state, progress }) => state === "done" && !progress.left.length;

/** @param {Api.Job} job */
function stateTag(job) {
  if (job.state === "running") return tag("", "running");
  if (job.state === "done") return isComplete(job) ? tag("good", "done") : tag("warn", "left some");
  return tag(job.state === "cancelled" ? "warn" : "bad", job.state);
}

/** @param {Api.Job} job */
function progress({ id, kind, progress: { done, total } }) {
  const cancel = () =>
    ask({
      title: `Stop this ${kind}`,
      read: () => id,
      body: () => el("p", "", "What it has done stays, and the rest goes on waiting."),
      confirm: () => "Stop it",
      act: () => call("POST", path`jobs/${id}/cancel`),
    });
  return el(
    "div",
    "progress",
    el("span", "", DOING[kind], total > 0 && ` ${number(done)} of ${number(total)}`),
    el("progress", { ariaLabel: "Progress", ...(total > 0 && { value: Math.min(1, done / total) }) }),
    action("Stop…", "", cancel),
  );
}

/**
 * @param {Api.Left} left
 * @param {Api.Job} job
 */
function wayOn({ topic, actions, ids }, job) {
  const select = { topic, id: ids.join(",") };
  /** @type {Record<string, import("./dom.js").Child>} */
  const choices = {
    replay: action("Replay again…", "", () => askToReplay(select)),
    force: action("Replay by force…", "", () => askToReplay(select, true)),
    discard: action("Discard them…", "", () => askToDiscard(select)),
  };
  const letters = ids.length === 1 ? path`#/dead-letters/${select.id}` : lettersAddress(select);
  return buttons(
    // With no ids, only the list can show which of the topic's letters are meant.
    ids.length > 0 && job.outdated !== "later-job" && actions.map((it) => choices[it]),
    link(letters, ids.length ? "Show them" : "Show the topic's dead letters"),
  );
}

/**
 * Only a job whose whole order is known can be given again.
 * @param {Api.Job} job
 */
function runAgain({ kind, select, has_key, corrected, from_command, forced, why }) {
  if (kind === "release" || has_key || corrected || from_command) return undefined;
  const again = () => (kind === "discard" ? askToDiscard(select, why ?? "") : askToReplay(select, forced));
  return buttons(action("Go on with the rest…", "primary", again));
}

/** @param {Api.Job} job */
function outcome(job) {
  if (job.state === "running") return progress(job);
  const ending = job.state !== "done" && `${capitalized(job.state)}. `;
  const tone = isComplete(job) && !job.outdated ? "good" : "";
  return [
    el("div", { className: `note ${tone}`, role: "status" }, ending, result(job)),
    job.outdated && el("p", "muted", OUTDATED[job.outdated]),
    job.error && note("bad", sentence(job.error)),
    job.warnings.map((warning) => note("warn", sentence(warning))),
    job.progress.left.map((left) =>
      note(
        "warn",
        el("strong", "", `${count(left.count, "event")} left waiting as `, el("code", "", left.cause)),
        job.topics.length > 1 && [" on ", topicLink(left.topic)],
        el("p", "", sentence(left.reason)),
        el("p", "", sentence(left.way_on)),
        wayOn(left, job),
      ),
    ),
    job.state !== "done" && job.outdated !== "later-job" && runAgain(job),
  ];
}

/**
 * A topic's newest job, for as long as its outcome describes the topic.
 * @param {Api.Job} job
 * @param {Api.Topic} topic
 * @param {Api.Change[]} waiting
 */
export function topicJobCard(job, topic, waiting) {
  const endedMs = Date.parse(job.ended_at ?? job.started_at);
  const isHeldAgain = topic.flow === "blocked" || waiting.some(({ since }) => Date.parse(since) > endedMs);
  const isSettled = !topic.waiting_dead_letters && !waiting.length;
  const isOver = isComplete(job) ? job.outdated || isHeldAgain : isSettled;
  if (job.state !== "running" && isOver) return undefined;
  const when = link(path`#/jobs/${job.id}`, age(job.ended_at ?? job.started_at, " ago"));
  const heading = capitalized(job.kind) + (job.topics.length > 1 ? ` across ${job.topics.length} topics` : "");
  return card("job", [heading, el("small", "", `by ${job.by} · `, when)], outcome(job));
}

/** @param {Api.Job} job */
const topicsOf = ({ topics, select }) => (topics.length ? topics : select.topic ? [select.topic] : []);

/** @param {string} id */
export function jobPage(id) {
  const reading = follow(path`jobs/${id}`, (/** @type {Api.Job} */ job) => [job]);
  /** @param {Api.Job} job */
  const view = (job) => [
    card("job", ["Outcome", stateTag(job)], outcome(job)),
    card(
      "",
      "Order",
      facts({
        Topics: topicsOf(job).length > 0 && topicLinks(topicsOf(job)),
        "Given by": [job.by, job.from_command && ", on the command line"],
        Began: clock(job.started_at),
        Ended: job.ended_at && clock(job.ended_at),
        Rule: job.select.rule,
        Change: job.select.change,
        Reason: job.why,
        Forced: job.forced && "Yes",
      }),
    ),
  ];
  const heading = reading.value
    ? capitalized(reading.value.kind) + (reading.value.dry_run ? ", as a dry run" : "")
    : "";
  return [title(heading || "Job", el("code", "muted", id)), once(reading, view)];
}

export function jobsPage() {
  /** @param {Api.Job} job */
  const row = (job) => ({
    key: job.id,
    cells: [
      link(path`#/jobs/${job.id}`, capitalized(job.kind)),
      stateTag(job),
      topicLinks(topicsOf(job)),
      [result(job), job.progress.left_count > 0 && ` Left ${number(job.progress.left_count)} waiting.`],
      clock(job.started_at),
      job.by,
    ],
  });
  /** @param {{jobs: Api.Job[]}} list */
  const view = (list) =>
    written(list).length
      ? table("jobs fixed stacks", ["Job", "State", "Topics", "Outcome", "Began", "Who"], written(list).map(row))
      : el("p", "card rest muted", "No release, replay or discard has run yet.");
  return [title("Jobs"), once(follow(withQuery("jobs", { commands: "true" }), written), view)];
}
