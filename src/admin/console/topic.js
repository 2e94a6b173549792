// One topic: its newest job, each pending change, who reads it, its dead letters, and its baselines.

import { path, withQuery } from "./address.js";
import { changeCard, typeOf } from "./change.js";
import { consumersCard } from "./consumers.js";
import { el } from "./dom.js";
import { newestJob, topicJobCard } from "./jobs.js";
import { lettersTable } from "./letters.js";
import { action, breakable, buttons, card, count, lettersAddress, link, note, number } from "./parts.js";
import { once, policyLink, prose, table, title } from "./parts.js";
import { read } from "./readings.js";
import { QUEUED, askToDiscard, askToReplay } from "./resolve.js";
import { pipelineNotes } from "./sidecars.js";
import { traffic } from "./topics.js";
import { verificationSection } from "./verification.js";

const SAMPLES = 5;
const QUEUE_NOTE =
  "This topic keeps strict order. Its `queued` events only wait behind an earlier dead letter, " +
  "and go on once that is replayed or discarded.";

/** @param {Api.Baseline} baseline */
function baselineCard({ side, record_type, format, revision, columns }) {
  const rows = columns.map((column) => ({ cells: [column.name, typeOf(column)] }));
  return card(
    "baseline",
    [`Baseline of the ${record_type ?? side}`, el("small", "", `${format}, revision ${revision}`)],
    rows.length > 0 && table("columns", ["Column", "Type"], rows),
  );
}

/** @param {string} name */
function governor(name) {
  /** @type {import("./readings.js").Reading<Api.Governance>} */
  const { value } = read(path`topics/${name}/policy`, 5000);
  if (!value) return undefined;
  const policy = value.policy && (value.source === "built-in" ? value.policy : policyLink(value.policy));
  return el("span", "", policy ? ["Policy ", el("strong", "", policy)] : "No policy", ": ", prose(value.why), ".");
}

/**
 * @param {Api.Topic} topic
 * @param {boolean} canAct Not while a job runs, or while a change waits, which has buttons of its own.
 */
function lettersCard({ name: topic, rules, waiting_dead_letters }, canAct) {
  /** @type {import("./readings.js").Reading<Api.DeadLetterList>} */
  const oldest = read(withQuery("dead-letters", { topic, limit: String(SAMPLES) }), 5000);
  const ofRules = rules.map((rule) => [" · ", link(lettersAddress({ topic, rule }), rule)]);
  return card(
    "",
    [count(waiting_dead_letters, "dead letter"), waiting_dead_letters > SAMPLES && el("small", "", "the oldest first")],
    rules.includes(QUEUED) && el("p", "muted", prose(QUEUE_NOTE)),
    once(oldest, ({ dead_letters }) => lettersTable(dead_letters, { hasTopics: false })),
    el(
      "div",
      "foot",
      canAct &&
        buttons(
          action("Replay…", "primary", () => askToReplay({ topic })),
          rules.some((rule) => rule !== QUEUED) && action("Discard…", "", () => askToDiscard({ topic })),
        ),
      el("p", "muted", link(lettersAddress({ topic }), "Search its dead letters"), rules.length > 1 && ofRules),
    ),
  );
}

/**
 * @param {Api.Topic} topic
 * @param {import("./api.js").Problem | undefined} error
 */
function state(topic, error) {
  const [now, { delivered, dead_lettered }] = [traffic(topic, error), topic.counts];
  const totals = `${number(delivered)} delivered and ${number(dead_lettered)} refused since the sidecars started`;
  return el(
    "div",
    "state",
    now.flow,
    now.since && el("span", "muted", "for ", now.since),
    el("span", { className: "traffic", title: totals }, now.plot, now.rate),
  );
}

/**
 * @param {Api.TopicDetail} topic
 * @param {Api.Change[]} changes Those that are outstanding.
 * @param {string | null | undefined} linked The change that the address names.
 */
function cards(topic, changes, linked) {
  const job = newestJob(topic.name);
  const isBusy = job?.state === "running";
  const waiting = changes.filter(({ status, allowed }) => status === "waiting" && !allowed);
  const trail = link(withQuery("#/audit", { change: linked }), "See who decided it");
  return [
    linked &&
      !changes.some(({ id }) => id === linked) &&
      note("", prose(`Change \`${linked}\` does not wait. `), trail),
    job && topicJobCard(job, topic, waiting),
    changes.map((change) => changeCard(change, topic, { isBusy, isLinked: change.id === linked })),
    waiting.length > 0 && consumersCard(topic.name),
    topic.waiting_dead_letters > 0 && lettersCard(topic, !isBusy && !waiting.length),
    !waiting.length && el("div", "sides", topic.baselines.map(baselineCard).reverse()),
    verificationSection(topic.name, topic.verification),
  ];
}

/**
 * @param {string} name
 * @param {import("./address.js").Query} query
 */
export function topicPage(name, query) {
  /** @type {import("./readings.js").Reading<Api.TopicDetail>} */
  const topic = read(path`topics/${name}`);
  /** @type {import("./readings.js").Reading<{changes: Api.Change[]}>} */
  const list = read(path`changes?topic=${name}`);
  const outstanding = list.value?.changes.filter((it) => it.outstanding);
  const both = { value: outstanding && topic.value, error: topic.error ?? list.error };
  return [
    title(breakable(name), topic.value && state(topic.value, topic.error)),
    el("p", "subtitle muted", governor(name), link(withQuery("#/audit", { topic: name }), "Audit trail")),
    pipelineNotes(),
    once(both, (value) => cards(value, outstanding ?? [], query.change)),
  ];
}
