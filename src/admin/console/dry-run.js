// What a dry run found.

import { el } from "./dom.js";
import { count, note, number, prose, sentence, tag } from "./parts.js";

/**
 * @param {string} noun
 * @param {Api.Tally} tally
 */
function lines(noun, { passed, adapted, refused, skipped, skipped_because, findings }) {
  const tried = passed + refused;
  const verdict = `${number(passed)} of ${count(tried, noun)} would pass`;
  return [
    tried > 0 &&
      note(refused || skipped ? "warn" : "good", verdict, adapted ? `, ${number(adapted)} of them adapted.` : "."),
    findings.map((it) => el("p", "", tag("bad", `${number(it.count)} × ${it.rule}`), " ", prose(it.reason))),
    skipped > 0 && note("warn", `${count(skipped, noun)} could not be tried.`),
    skipped_because.map((it) => el("p", "", tag("", `${number(it.count)} skipped`), " ", sentence(it.reason))),
  ];
}

/**
 * @param {Api.Report} report
 * @param {string} topic
 */
export function dryRunReport({ governs, observes, recent, dead_letters }, topic) {
  const isEmpty = [recent, dead_letters].every(({ passed, refused, skipped }) => passed + refused + skipped === 0);
  return el(
    "div",
    { className: "report", role: "status" },
    el("h3", "", prose(`Dry run on \`${topic}\``)),
    !governs && note("warn", "Saved as it is, this policy would not govern that topic."),
    observes && note("warn", "This policy only observes, so it also delivers the events that do not pass."),
    isEmpty && note("warn", "The topic has no events to try it on."),
    lines("recent event", recent),
    lines("waiting dead letter", dead_letters),
  );
}
