// The first page: every topic on a line, those that need someone first.

import { path } from "./address.js";
import { el } from "./dom.js";
import { age, count, note, number, once, prose, title } from "./parts.js";
import { plot, rate } from "./plot.js";
import { readStatus, readTopics } from "./readings.js";
import { pipelineNotes, pipelineSummary } from "./sidecars.js";
import { hasFailed, verificationCell } from "./verification.js";

const MAX_LINES = 200;
/** @type {Record<Api.Flow, number>} */
const RANKS = { blocked: 0, held: 1, incomplete: 2, adapting: 4, flowing: 5, idle: 5 };
const FAILED_VERIFY_RANK = 3;

let search = "";

/** @param {Api.Topic} topic */
const rankOf = ({ flow, waiting_dead_letters, verification }) =>
  Math.min(
    RANKS[flow],
    flow === "adapting" && waiting_dead_letters ? RANKS.incomplete : Infinity,
    hasFailed(verification) ? FAILED_VERIFY_RANK : Infinity,
  );

/**
 * A topic's state and traffic. They are claimed only from an answer that is current, of a sidecar that is ready.
 * @param {Api.Topic} topic
 * @param {import("./api.js").Problem | undefined} error
 */
export function traffic({ flow, since, rates }, error) {
  if (error || (readStatus().value?.not_ready && RANKS[flow] === RANKS.flowing)) {
    return { flow: el("span", "flow", error?.status === 0 ? "does not answer" : "unknown") };
  }
  return {
    flow: el("span", `flow ${flow}`, flow),
    since: since && age(since),
    plot: plot(rates),
    rate: el("span", "rate muted", rate(rates)),
  };
}

/** @param {Api.Topic} topic */
function waiting({ flow, waiting_dead_letters, waiting_changes, adapted_events, refused_events, rules, counts }) {
  const adapted = flow === "adapting" && `${number(adapted_events)} adapted, ${number(refused_events)} refused`;
  if (waiting_dead_letters)
    return [el("strong", "", count(waiting_dead_letters, "dead letter")), el("small", "", adapted || rules.join(", "))];
  if (waiting_changes.length)
    return [el("strong", "", count(waiting_changes.length, "schema change")), adapted && el("small", "", adapted)];
  if (flow === "blocked") return el("strong", "", "Its producer stands still");
  return counts.observed > 0 && el("small", "", `${count(counts.observed, "violation")} observed`);
}

/** @param {Api.Topic} topic */
function line(topic) {
  const [cut, now] = [topic.name.lastIndexOf(".") + 1, traffic(topic, readTopics().error)];
  return el(
    "a",
    { key: topic.name, className: "line", href: path`#/topics/${topic.name}` },
    el("span", "name", el("span", "muted", topic.name.slice(0, cut)), topic.name.slice(cut)),
    el("span", "", now.flow),
    el("span", "muted", now.since),
    el("span", "waiting", waiting(topic)),
    verificationCell(topic.verification),
    now.plot,
    now.rate,
  );
}

/** @param {import("./readings.js").Reading<Api.TopicList>} reading */
function headline({ value, error }) {
  if (!value || error) return "Topics";
  const { topics, counted_at, count_failed } = value;
  const troubled = topics.filter((topic) => rankOf(topic) < RANKS.adapting).length;
  if (troubled) return `${troubled} of ${count(topics.length, "topic")} ${troubled === 1 ? "needs" : "need"} attention`;
  if (count_failed) return "Topics";
  if (!counted_at) return "Counting the dead letters…";
  return topics.length ? "Nothing is held" : "No topics yet";
}

/** @param {Api.TopicList} list */
function lines({ topics, count_failed }) {
  const wanted = search.trim().toLowerCase();
  const matching = topics.filter(({ name }) => name.toLowerCase().includes(wanted));
  const shown = matching.sort((a, b) => rankOf(a) - rankOf(b)).slice(0, MAX_LINES);
  const headings = ["Topic", "State", "For", "Waiting", "Verified"].map((text) => el("span", "", text));
  const legend = el("span", "legend", "Last 5 min", el("i", "delivered", "delivered"), el("i", "refused", "refused"));
  const hidden = matching.length - shown.length;
  const none = topics.length ? "No topic matches." : "A topic appears once a producer writes to it through headgate.";
  return [
    count_failed && note("bad", prose(`The dead letters cannot be counted: ${count_failed}`)),
    el(
      "div",
      "card",
      el("div", "line headings", headings, legend),
      shown.map(line),
      hidden > 0 && el("p", "rest muted", `${count(hidden, "more topic")}; filter to see them.`),
      !shown.length && el("p", "rest muted", none),
    ),
  ];
}

export function topicsPage() {
  const filter = el("input", {
    type: "search",
    value: search,
    placeholder: "Filter topics",
    ariaLabel: "Filter topics",
    oninput: (event) => (search = /** @type {HTMLInputElement} */ (event.target).value),
  });
  return [title(headline(readTopics()), pipelineSummary(), filter), pipelineNotes(), once(readTopics(), lines)];
}
