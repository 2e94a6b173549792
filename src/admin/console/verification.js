// What `headgate verify` has recorded of a topic: a cell of its line, and a section of its page.

import { path } from "./address.js";
import { call } from "./api.js";
import { ask } from "./dialog.js";
import { el } from "./dom.js";
import { action, age, card, clock, count, number, prose, table } from "./parts.js";

const MAX_TABLES = 5;
/** "Incomplete" is already a state of a topic, with another meaning. */
const OUTCOMES = {
  equal: { tone: "good", word: "Equal" },
  different: { tone: "bad", word: "Differs" },
  incomplete: { tone: "warn", word: "Partly compared" },
};
const NEVER = "This topic has never been compared with its whole table. `headgate verify` does that.";

/** @param {Api.VerifyResult} result */
const tag = ({ outcome }) => el("span", `tag ${OUTCOMES[outcome].tone}`, OUTCOMES[outcome].word);

/** @param {Api.VerifyStatus} status */
export const hasFailed = ({ result }) => result !== null && result.outcome !== "equal";

/** @param {Api.VerifyStatus} status */
export function verificationCell({ result, proved_equal_at }) {
  if (!result) return el("span", "verified", el("small", "", "Never verified"));
  const proof = proved_equal_at ? ["last equal ", age(proved_equal_at, " ago")] : ["never proved equal"];
  const when = result.outcome === "equal" ? [age(result.finished_at, " ago")] : proof;
  return el("span", "verified", tag(result), el("small", "", ...when));
}

/** @param {Api.VerifyResult} result */
function findings({ missing, extra, different, replica_differences, unsettled, not_compared, excluded_columns }) {
  const replica = replica_differences === 0 ? "replica compared too" : "";
  const counts = Object.entries({
    missing,
    extra,
    different,
    "different in the replica": replica_differences,
    "not compared": not_compared,
    unsettled,
  }).map(([words, rows]) => rows && `${number(rows)} ${words}`);
  const excluded = excluded_columns && `${count(excluded_columns, "column")} excluded`;
  return [...counts, excluded, replica].filter(Boolean).join(", ");
}

/** @param {Api.VerifyResult} result */
function line(result) {
  const cells = [
    el("span", "", result.is_key_range ? "Key range" : "Whole table", el("small", "", clock(result.finished_at))),
    el("span", "", tag(result), el("small", "", findings(result))),
    number(result.table_rows),
    number(result.topic_rows),
  ];
  return { cells };
}

/** @param {string[]} tables */
function names(tables) {
  const more = tables.length - MAX_TABLES;
  return tables.slice(0, MAX_TABLES).join(", ") + (more > 0 ? ` and ${count(more, "more table")}` : "");
}

/**
 * @param {string} topic
 * @param {Api.VerifyStatus} status
 */
export function verificationSection(topic, { result, proved_equal_at, key_range }) {
  // A key range that found a difference can be both.
  const isSame = JSON.stringify(result) === JSON.stringify(key_range);
  const runs = [result, isSame ? null : key_range].filter((it) => it !== null);
  const forget = () =>
    ask({
      title: "Forget what verify has found",
      read: () => topic,
      body: () => el("p", "", prose(`The results of \`${topic}\` go, and its alerts end until it is verified again.`)),
      confirm: () => "Forget",
      isDestructive: true,
      act: () => call("DELETE", path`topics/${topic}/verification`),
    });
  const unproved = result ? "No run has proved this topic equal to its table." : NEVER;
  const proof = proved_equal_at ? ["Last proved equal on ", clock(proved_equal_at), "."] : [prose(unproved)];
  return card(
    "verification",
    ["Verification", el("small", "", names(runs[0]?.tables ?? []))],
    runs.length > 0 && table("stacks", ["Compared", "Result", "Rows in table", "Rows in topic"], runs.map(line)),
    el("div", "foot", el("p", "muted", ...proof), runs.length > 0 && action("Forget…", "", forget)),
  );
}
