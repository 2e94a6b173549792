// The first page: every topic on a line, those that need someone first. A line opens in place.

import { get, path } from "./api.js";
import { age, count, el, failure, fill } from "./dom.js";
import { plot, rate } from "./plot.js";
import { topicPanel } from "./topic.js";
import { hasFailed, verificationCell } from "./verification.js";

/** @typedef {import("./api.js").Topic} Topic */

const MAX_LINES = 200;
/** @type {Record<import("./api.js").Flow, number>} */
const RANKS = { blocked: 0, held: 1, incomplete: 2, adapting: 4, flowing: 5, idle: 5 };
const FAILED_VERIFY_RANK = 3;

/** @param {Topic} topic */
const rankOf = ({ flow, waiting_dead_letters, verification }) =>
  Math.min(
    RANKS[flow],
    flow === "adapting" && waiting_dead_letters ? RANKS.incomplete : Infinity,
    hasFailed(verification) ? FAILED_VERIFY_RANK : Infinity,
  );

/** @param {Topic} topic */
const needsSomeone = (topic) => rankOf(topic) < RANKS.adapting;

/** @param {Topic} topic */
function waiting({
  flow,
  waiting_dead_letters,
  waiting_changes,
  adapted_events = 0,
  refused_events = 0,
  rules,
  counts,
}) {
  const adapted =
    flow === "adapting" &&
    `${adapted_events.toLocaleString("en")} adapted, ${refused_events.toLocaleString("en")} refused`;
  if (waiting_dead_letters)
    return [el("strong", "", count(waiting_dead_letters, "dead letter")), el("small", "", adapted || rules.join(", "))];
  if (waiting_changes.length)
    return [el("strong", "", count(waiting_changes.length, "schema change")), adapted && el("small", "", adapted)];
  if (flow === "blocked") return [el("strong", "", "Its producer stands still")];
  return [counts.observed > 0 && el("small", "", `${count(counts.observed, "violation")} observed`)];
}

/** @param {Topic} topic */
function cells(topic) {
  const cut = topic.name.lastIndexOf(".") + 1;
  return [
    el("span", "name", el("span", "muted", topic.name.slice(0, cut)), topic.name.slice(cut)),
    el("span", "", el("span", `flow ${topic.flow}`, topic.flow)),
    el("span", "muted", topic.since ? age(topic.since) : ""),
    el("span", "waiting", ...waiting(topic)),
    verificationCell(topic.verification),
    plot(topic.rates),
    el("span", "rate muted", rate(topic.rates)),
  ];
}

/** @param {import("./api.js").TopicList} list */
function headline({ topics, counted_at }) {
  const troubled = topics.filter(needsSomeone).length;
  if (troubled) return `${troubled} of ${count(topics.length, "topic")} ${troubled === 1 ? "needs" : "need"} attention`;
  if (!counted_at) return "Counting the dead letters…";
  return topics.length ? "Nothing is held" : "No topics yet";
}

/** @returns {import("./dom.js").Page} */
export function topicsPage() {
  const [title, notice, lines, rest] = [el("h1", ""), el("div", ""), el("ul", "lines"), el("p", "rest muted")];
  const search = el("input", { type: "search", placeholder: "Filter topics", ariaLabel: "Filter topics" });
  const legend = el("span", "legend", "Last 5 min", el("i", "delivered", "delivered"), el("i", "refused", "refused"));
  const headings = ["Topic", "State", "For", "Waiting", "Verified"].map((text) => el("span", "", text));
  const card = el("div", "card", el("div", "line headings", ...headings, legend), lines, rest);

  /** Lines last from one refresh to the next, and so keep the focus. @type {Map<string, HTMLAnchorElement>} */
  let links = new Map();
  /** It keeps its rank while open, so that it does not move away once it flows.
   * @type {{name: string, rank: number, panel: ReturnType<typeof topicPanel>} | undefined} */
  let open;
  /** @type {Topic[]} */
  let topics = [];

  function draw() {
    /** @param {Topic} topic */
    const rank = (topic) => (topic.name === open?.name ? open.rank : rankOf(topic));
    const wanted = search.value.trim().toLowerCase();
    const matching = topics.filter(({ name }) => name.toLowerCase().includes(wanted)).sort((a, b) => rank(a) - rank(b));
    const shown = matching.filter((topic, at) => at < MAX_LINES || topic.name === open?.name);
    const known = links;
    links = new Map();
    const items = shown.map((topic) => {
      const link = known.get(topic.name) ?? el("a", "line");
      const item = link.parentElement ?? el("li", "", link);
      const panel = topic.name === open?.name ? open.panel.node : undefined;
      link.href = panel ? "#/topics" : path`#/topics/${topic.name}`;
      link.ariaExpanded = String(Boolean(panel));
      fill(link, ...cells(topic));
      if (panel && !panel.isConnected) item.append(panel);
      links.set(topic.name, link);
      return item;
    });
    if (items.length !== lines.children.length || items.some((item, at) => item !== lines.children[at]))
      fill(lines, ...items);
    const hidden = matching.length - shown.length;
    const none = topics.length
      ? "No topic matches."
      : "A topic appears here once a producer writes to it through headgate.";
    fill(rest, hidden > 0 && `${count(hidden, "more topic")}; filter to see them.`, !shown.length && none);
  }

  search.oninput = draw;
  return {
    node: el("div", "", el("div", "title", title, search), notice, card),
    async refresh(selected) {
      /** @type {import("./api.js").TopicList} */
      const list = await get("topics");
      topics = list.topics;
      const topic = topics.find(({ name }) => name === selected);
      if (topic?.name !== open?.name) {
        open?.panel.node.remove();
        open = topic && { name: topic.name, rank: rankOf(topic), panel: topicPanel(topic.name) };
      }
      fill(title, headline(list));
      fill(notice, list.count_failed && failure(`The dead letters cannot be counted: ${list.count_failed}`));
      draw();
      if (topic) await open?.panel.refresh(topic);
    },
  };
}
