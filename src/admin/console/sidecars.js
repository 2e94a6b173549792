// The pipeline's sidecars, and what other pages must say of them.

import { el } from "./dom.js";
import { age, card, count, link, note, number, once, policyLink, prose, sentence, table, title } from "./parts.js";
import { plot, rate } from "./plot.js";
import { readSidecars } from "./readings.js";

const HEALTH = {
  ready: { tone: "good", word: "ready" },
  "not-ready": { tone: "bad", word: "not ready" },
  "not-answering": { tone: "bad", word: "does not answer" },
  unknown: { tone: "", word: "unknown" },
};

/** What is known of the sidecars now, and never an old answer. */
function current() {
  const { value, error } = readSidecars();
  return error ? undefined : value;
}

export function pipelineSummary() {
  const list = current();
  if (!list) return undefined;
  const ready = list.sidecars.filter(({ health }) => health === "ready").length;
  const text = `${ready} of ${count(list.sidecars.length, "sidecar")} ready · ${rate(list.rates)}`;
  return el("a", { className: "summary", href: "#/sidecars" }, text);
}

/** What is wrong with the sidecars, for a page whose counts depend on them. */
export function pipelineNotes() {
  const { sidecars = [], differences = [] } = current() ?? {};
  const silent = sidecars.filter(({ health }) => health === "not-answering").map(({ name }) => `\`${name}\``);
  const see = link("#/sidecars", "See the sidecars");
  return [
    silent.length > 0 &&
      note("bad", prose(`No answer from ${silent.join(", ")}. Traffic through there is as last reported. `), see),
    differences.length > 0 && note("warn", "The sidecars' files or settings differ, so nothing can be replayed. ", see),
    sidecars.some(({ policy_mistakes }) => policy_mistakes.length) &&
      note("warn", "A policy file has a mistake, so its edit is not in force. ", link("#/policies", "See the mistake")),
  ];
}

/** The mistakes in policy files, each once, with the sidecars that have it. */
export function fileMistakes() {
  /** @type {Map<string, {mistake: Api.FileMistake, names: string[]}>} */
  const found = new Map();
  for (const { name, policy_mistakes } of current()?.sidecars ?? []) {
    for (const mistake of policy_mistakes) {
      const key = JSON.stringify(mistake);
      found.set(key, { mistake, names: [...(found.get(key)?.names ?? []), name] });
    }
  }
  return [...found.values()];
}

export function fileMistakeNotes() {
  return fileMistakes().map(({ mistake: { file, line, line_text, message }, names }) =>
    note(
      "bad",
      el("strong", "", file ?? "The policy files", line !== null && `, line ${line}`, ": "),
      sentence(message),
      line_text && el("pre", "mistaken", line_text),
      el("small", "", `Until this is mended, the earlier files stay in force on ${names.join(", ")}.`),
    ),
  );
}

/** @param {Api.Counts} counts */
const countCells = ({ delivered, dead_lettered, blocked }) => [delivered, dead_lettered, blocked].map(number);

/** @param {Api.Rates} rates */
const trafficCell = (rates) => el("span", "traffic", plot(rates), el("span", "rate muted", rate(rates)));

/** @param {Api.Sidecar} sidecar */
function row(sidecar) {
  const { error } = readSidecars();
  const unknown = error?.status === 0 && sidecar.is_self ? "not-answering" : "unknown";
  const health = error ? unknown : sidecar.health;
  const isHeard = health === "ready" || health === "not-ready";
  return {
    key: sidecar.id,
    cells: [
      [el("strong", "", sidecar.name), sidecar.is_self && el("small", "", "serves this page")],
      [
        el("span", `flow ${HEALTH[health].tone}`, HEALTH[health].word),
        el(
          "small",
          "",
          isHeard ? sidecar.not_ready && prose(sidecar.not_ready) : ["heard ", age(sidecar.last_heard, " ago")],
        ),
      ],
      sidecar.settings?.version ?? "Newer than this one",
      ...countCells(sidecar.counts),
      isHeard && trafficCell(sidecar.rates),
    ],
  };
}

/** @param {Api.Sidecar} sidecar */
function warnings({ name, topics_left_out, unknown_destinations }) {
  return [
    topics_left_out > 0 && note("warn", prose(`The counts of \`${name}\` lack ${count(topics_left_out, "topic")}.`)),
    unknown_destinations.map(({ policy, destination }) =>
      note(
        "warn",
        "Policy ",
        policyLink(policy),
        prose(` notifies \`${destination}\`, which \`${name}\` does not know.`),
      ),
    ),
  ];
}

/** @param {Api.SidecarList} list */
function view({ sidecars, differences, counts, rates, waiting_messages }) {
  const headings = ["Sidecar", "Health", "Version", "Delivered", "Dead-lettered", "Blocked", "Last 5 min"];
  const all = ["All sidecars", "", "", ...countCells(counts), !readSidecars().error && trafficCell(rates)];
  const rows = sidecars.toSorted((a, b) => a.name.localeCompare(b.name)).map(row);
  const unlike = differences.flatMap(({ subject, values }) =>
    Object.entries(values).map(([value, names]) => ({ cells: [prose(subject), prose(value), names.join(", ")] })),
  );
  return [
    fileMistakeNotes(),
    sidecars.map(warnings),
    waiting_messages.map((it) =>
      note(
        "warn",
        prose(`${count(it.count, "message")} to \`${it.destination}\` undelivered for `),
        age(it.since),
        ".",
      ),
    ),
    table("sidecars stacks", headings, [...rows, { className: "total", cells: all }]),
    el("p", "muted", "Each sidecar counts records from its own start."),
    unlike.length > 0 && card("", "Where they differ", table("stacks", ["Setting", "Value", "Sidecars"], unlike)),
  ];
}

export const sidecarsPage = () => [title("Sidecars"), once(readSidecars(), view)];
