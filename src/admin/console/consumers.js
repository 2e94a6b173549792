// Who a change would affect: a topic's consumer groups and sink connectors.

import { path } from "./address.js";
import { el } from "./dom.js";
import { card, number, once, sentence, table } from "./parts.js";
import { read } from "./readings.js";

const MAX_NAMES = 8;
const ROUTES = { direct: "The brokers", headgate: "headgate", unknown: "Not known" };

/**
 * @param {string} topic
 * @returns {import("./readings.js").Reading<Api.Consumers>}
 */
const readConsumers = (topic) => read(path`topics/${topic}/consumers`, 15_000);

/**
 * A sink's own group is left out, since the sink stands for it.
 * @param {Api.Consumers} consumers
 */
function readers({ groups, sinks }) {
  const others = groups.filter(({ connector }) => !sinks.some(({ name }) => name === connector));
  return [
    ...sinks.map((sink) => ({ ...sink, kind: "Sink connector" })),
    ...others.map((group) => ({ ...group, kind: "Consumer group" })),
  ];
}

/** @param {Api.Consumers} consumers */
function list(consumers) {
  const rows = readers(consumers).map(({ name, kind, state, lag, route }) => ({
    cells: [
      el("strong", "", name),
      kind,
      state?.toLowerCase(),
      lag === null ? "Not known" : number(lag),
      ROUTES[route],
    ],
  }));
  const gaps = [consumers.groups_unknown, consumers.sinks_unknown];
  return [
    rows.length > 0 && table("consumers stacks", ["Name", "Kind", "State", "Lag", "Reads from"], rows),
    !rows.length && !consumers.groups_unknown && el("p", "muted", "No consumer group reads this topic."),
    gaps.map((why) => why && el("p", "muted", sentence(why))),
  ];
}

/** @param {string} topic */
export const consumersCard = (topic) => card("", "Who will be affected", once(readConsumers(topic), list));

/**
 * The same in a line, for a question.
 * @param {string} topic
 */
export function consumersSummary(topic) {
  const { value } = readConsumers(topic);
  const names = value ? readers(value).map(({ name }) => name) : [];
  const more = names.length > MAX_NAMES ? ` and ${names.length - MAX_NAMES} more` : "";
  return names.length > 0 && el("p", "", `Its readers include ${names.slice(0, MAX_NAMES).join(", ")}${more}.`);
}
