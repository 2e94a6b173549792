// Policies: a list, and an editor that shows each mistake beside its line.

import { Problem, call, get, path, session } from "./api.js";
import { action, clock, count, el, fill, prose, row, table } from "./dom.js";

/**
 * @typedef {import("./api.js").Policy} Policy
 * @typedef {import("./api.js").Mistake} Mistake
 */

const TEMPLATE = `topics = ["shop.public.*"]
mode = "dead-letter"      # or "observe", "block"
evolution = "additive"    # or "frozen", "none"
allow = []                # rules to waive, such as "type-widened"
`;

/**
 * A text area over a copy of its lines, which carries the numbers and the marks.
 * @param {string} text
 */
function editor(text) {
  const area = el("textarea", {
    value: text,
    spellcheck: false,
    wrap: "off",
    ariaLabel: "Policy text",
    readOnly: !session.isOperator,
  });
  const [backdrop, list] = [el("ol", { ariaHidden: "true" }), el("div", { role: "alert" })];
  /** @param {Mistake[]} mistakes */
  function mark(mistakes) {
    const lines = area.value
      .split("\n")
      .map((line, at) => el("li", mistakes.some((it) => it.line === at + 1) ? "mistaken" : "", line));
    fill(backdrop, ...lines);
    fill(
      list,
      ...mistakes.map(({ line, message }) => el("p", "note bad", el("strong", "", `Line ${line}: `), prose(message))),
    );
    area.ariaInvalid = String(mistakes.length > 0);
  }
  area.oninput = () => mark([]);
  mark([]);
  return { node: el("div", "", el("div", "editor", el("div", "", backdrop, area)), list), area, mark };
}

/**
 * @param {import("./api.js").Report} report
 * @param {string} topic
 */
function outcome({ governs, observes, recent, dead_letters }, topic) {
  /** @param {string} noun @param {import("./api.js").Tally} tally */
  const lines = (noun, { passed, adapted, refused, findings }) => [
    passed + refused > 0 &&
      el(
        "p",
        refused ? "note" : "note good",
        `${passed.toLocaleString("en")} of ${count(passed + refused, noun)} would pass`,
        adapted ? `, ${adapted.toLocaleString("en")} of them adapted.` : ".",
      ),
    ...findings.map(({ rule, reason, count }) =>
      el("p", "", el("span", "tag bad", `${count} × ${rule}`), " ", prose(reason)),
    ),
  ];
  const isEmpty = [recent, dead_letters].every(({ passed, refused }) => passed + refused === 0);
  return [
    !governs && el("p", "note", `Saved as it is, this policy would not govern ${topic}.`),
    observes && el("p", "note", "This policy only observes, so it also delivers the events that do not pass."),
    isEmpty && el("p", "note", `${topic} has no events to try it on.`),
    ...lines("recent event", recent),
    ...lines("waiting dead letter", dead_letters),
  ];
}

/** @param {Policy | undefined} policy */
function origin(policy) {
  if (!policy) return "It is kept in the state topic, and reaches every sidecar.";
  if (policy.source === "file")
    return "A file of this sidecar. Saving stores a copy that replaces it on every sidecar.";
  const inForce = policy.revision_in_force ? `revision ${policy.revision_in_force}` : "none";
  const here = policy.mistakes.length ? ` This sidecar cannot use it, and has ${inForce} in force.` : "";
  return `Revision ${policy.revision}${policy.replaces_file ? ", which replaces the file of this name" : ""}.${here}`;
}

/**
 * @param {string | undefined} selected
 * @param {(name: string, said: string) => void} onEdited
 * @param {string} said What the edit before came to.
 */
async function form(selected, onEdited, said) {
  /** @param {unknown} error */
  const unlessMissing = (error) => {
    if (!(error instanceof Problem && error.status === 404)) throw error;
    return undefined;
  };
  /** @type {[Policy | undefined, {revisions: import("./api.js").Revision[]} | undefined]} */
  const [policy, history] = selected
    ? await Promise.all([
        get(path`policies/${selected}`).catch(unlessMissing),
        get(path`policies/${selected}/history`).catch(unlessMissing),
      ])
    : [undefined, undefined];
  /** @type {import("./api.js").TopicList} */
  const { topics } = await get("topics");

  const name = el("input", { value: selected ?? "", placeholder: "Name", ariaLabel: "Policy name" });
  const text = editor(policy?.text ?? TEMPLATE);
  text.mark(policy?.mistakes ?? []);
  const notice = el("div", "", said && el("p", { className: "note good", role: "status" }, said));
  /** @type {Record<string, string>} */
  const condition = policy ? { "If-Match": policy.etag } : { "If-None-Match": "*" };
  const governed = topics.find((it) => it.policy === selected)?.name;
  const options = topics.map((it) => el("option", { selected: it.name === governed }, it.name));
  const topic = el("select", { ariaLabel: "Topic to try it on" }, ...options);

  /** @param {() => Promise<void>} work */
  const marking = (work) => () =>
    work().catch((error) => {
      if (!(error instanceof Problem && error.mistakes.length)) throw error;
      text.mark(error.mistakes);
    });
  const save = marking(async () => {
    const named = name.value.trim();
    if (!named) throw new Error("The policy needs a name.");
    await call("PUT", path`policies/${named}`, { text: text.area.value }, condition);
    onEdited(named, "Saved, and in force.");
  });
  const tryOut = marking(async () => {
    const request = { policy: text.area.value, name: name.value.trim() || undefined };
    fill(notice, ...outcome(await call("POST", path`topics/${topic.value}/dry-run`, request), topic.value));
  });
  const remove = async () => {
    if (!confirm(`Delete the policy ${name.value}?`)) return;
    await call("DELETE", path`policies/${name.value}`, undefined, condition);
    onEdited(name.value, "Deleted.");
  };

  const revisions = (history?.revisions ?? []).map(({ revision, text, at, by, restores }) => {
    const rollBack = async () => {
      await call("POST", path`policies/${selected ?? ""}/rollback`, { revision }, condition);
      onEdited(selected ?? "", `Rolled back to revision ${revision}.`);
    };
    const what =
      text === null
        ? "Deleted"
        : el("details", "", el("summary", "", restores ? `Back to ${restores}` : "Saved"), el("pre", "", text));
    return row(
      "",
      String(revision),
      what,
      clock(at),
      by,
      text !== null && revision !== policy?.revision && action("Roll back", "", notice, rollBack),
    );
  });
  return [
    el("h2", "", policy ? policy.name : name),
    el("p", "muted", origin(policy)),
    text.node,
    el(
      "div",
      "foot",
      el(
        "div",
        "buttons",
        action("Save", "primary", notice, save),
        policy?.source === "stored" && action("Delete", "", notice, remove),
      ),
      topics.length > 0 && el("div", "buttons", topic, action("Dry run", "", notice, tryOut)),
    ),
    notice,
    revisions.length > 0 &&
      el("section", "", el("h2", "", "History"), table("history", ["Revision", "Edit", "When", "Who", ""], revisions)),
  ];
}

/** @returns {import("./dom.js").Page} */
export function policiesPage() {
  const [list, pane] = [el("div", "card list"), el("div", "card pane")];
  /** The editor is never drawn again under someone's hands. @type {string | undefined | null} */
  let editing = null;
  let [listed, said] = ["", ""];

  /** @param {string} name @param {string} outcome */
  function onEdited(name, outcome) {
    [editing, said] = [null, outcome];
    location.hash = path`#/policies/${name}`;
    dispatchEvent(new Event("stale"));
  }

  return {
    node: el("div", "", el("div", "title", el("h1", "", "Policies")), el("div", "split", list, pane)),
    async refresh(selected) {
      /** @type {{policies: Policy[]}} */
      const { policies } = await get("policies");
      const links = policies.map(({ name, source, patterns, mistakes }) =>
        el(
          "a",
          { href: path`#/policies/${name}`, ariaCurrent: String(name === selected) },
          el("strong", "", name),
          el("span", mistakes.length ? "tag bad" : "tag", mistakes.length ? "unusable" : source),
          el("small", "", patterns.join(", ") || "governs nothing"),
        ),
      );
      const now = JSON.stringify([policies, selected]);
      if (now !== listed)
        fill(list, ...links, el("a", { href: "#/policies", ariaCurrent: String(!selected) }, "New policy"));
      listed = now;
      if (editing === selected) return;
      fill(pane, ...(await form(selected, onEdited, said)));
      [editing, said] = [selected, ""];
    },
  };
}
