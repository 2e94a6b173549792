// The editor of one policy. It follows the stored text until someone types, and then keeps their draft whatever happens.

import { path } from "./address.js";
import { Problem, call, get } from "./api.js";
import { ask } from "./dialog.js";
import { lineDiff } from "./diff.js";
import { el, redraw } from "./dom.js";
import { policyDraft, setPolicyDraft } from "./drafts.js";
import { dryRunReport } from "./dry-run.js";
import { action, buttons, card, clock, count, failure, isOperator, note, prose, tag, topicLinks } from "./parts.js";
import { readTopics, reread } from "./readings.js";

/**
 * @import {Child} from "./dom.js"
 * @import {PolicyDraft} from "./drafts.js"
 */

const TEMPLATE = `topics = ["shop.public.*"]
mode = "dead-letter"      # or "observe", "block"
evolution = "additive"    # or "frozen", "none"
allow = []                # rules to waive, such as "type-widened"
`;

/** What the last save or dry run came to. It is shown only while the editor holds what it is `about`.
 * @type {{about: string, view?: Child, error?: Problem} | undefined} */
let outcome;
/** @type {string | undefined} */
let chosenTopic;
let isBusy = false;

/** @param {PolicyDraft} draft */
const subject = ({ name, text, etag }) => JSON.stringify([name, text, etag]);

/**
 * What the editor holds before anyone types. A text area knows no CRLF.
 * @param {string} name
 * @param {Api.Policy | undefined} policy
 * @returns {PolicyDraft}
 */
function untouched(name, policy) {
  const text = policy?.text.replaceAll("\r\n", "\n");
  return { name, text: text ?? TEMPLATE, etag: policy?.etag ?? null, base: text ?? null };
}

/**
 * Says what an edit did, for as long as the policy stays as the edit left it.
 * @param {string} name
 * @param {Api.Policy | undefined} policy
 * @param {string} text
 */
export async function reportEdit(name, policy, text) {
  const view = el("div", { className: "note good", role: "status" }, text);
  await reread("policies");
  outcome = { about: subject(untouched(name, policy)), view };
}

/**
 * @param {PolicyDraft} draft
 * @param {() => Promise<unknown>} work
 */
async function attempt(draft, work) {
  if (isBusy) return;
  [outcome, isBusy] = [{ about: subject(draft), view: el("p", "muted loading", "Working…") }, true];
  redraw();
  await work().catch((error) => (outcome = { about: subject(draft), error: Problem.of(error) }));
  isBusy = false;
  redraw();
}

/**
 * @param {string} selected
 * @param {PolicyDraft} draft
 * @param {string | null} etag Of the policy that it replaces.
 */
async function save(selected, draft, etag) {
  const name = draft.name.trim();
  if (!name) throw new Error("The policy needs a name.");
  /** @type {Record<string, string>} */
  const conditions = etag ? { "If-Match": etag } : { "If-None-Match": "*" };
  /** @type {Api.Policy} */
  const saved = await call("PUT", path`policies/${name}`, { body: { text: draft.text }, conditions }).finally(() =>
    reread("policies"),
  );
  const { text } = policyDraft(selected) ?? draft;
  setPolicyDraft(selected);
  // Whatever was typed during the save is a new draft.
  if (text !== draft.text) setPolicyDraft(name, { ...untouched(name, saved), text });
  if (!selected) location.hash = path`#/policies/${name}`;
  await reportEdit(name, saved, "Saved, and in force.");
  void reread(path`policies/${name}/history`);
}

/**
 * @param {PolicyDraft} draft
 * @param {Api.Policy | undefined} policy
 */
function askToOverwrite(draft, policy) {
  return ask({
    title: "Save over the other edit",
    read: () => /** @type {Promise<Api.Policy> | null} */ (policy ? get(path`policies/${draft.name}`) : null),
    body: (current) => [
      el("p", "", "Your text changes the policy as it is now in these lines:"),
      lineDiff(current?.text ?? null, draft.text),
    ],
    confirm: () => "Save my text",
    act: (current) => save(draft.name, draft, current?.etag ?? null),
  });
}

/** @param {string} selected */
function askToDropDraft(selected) {
  return ask({
    title: "Drop your draft",
    read: () => policyDraft(selected) ?? null,
    body: (draft) =>
      draft && [el("p", "", "This edit was never saved, and will be lost:"), lineDiff(draft.base, draft.text)],
    confirm: () => "Drop it",
    isDestructive: true,
    isLocal: true,
    act: () => setPolicyDraft(selected),
  });
}

/** @param {string} name */
function askToDelete(name) {
  /** @returns {Promise<[Api.Policy, Api.TopicList]>} */
  const read = () => Promise.all([get(path`policies/${name}`), get("topics")]);
  return ask({
    title: "Delete the policy",
    read,
    body([policy, { topics }]) {
      const governed = topics.filter((it) => it.policy === name).map((it) => it.name);
      const next = policy.replaces_file
        ? "The file of this name applies again."
        : "Other policies, or the defaults, take over.";
      return [
        el(
          "p",
          "",
          prose(`Revision ${policy.revision} of \`${name}\` governs ${count(governed.length, "topic")}. ${next}`),
        ),
        topicLinks(governed),
        el("p", "muted", "Its history stays, so you can roll back."),
      ];
    },
    confirm: () => "Delete",
    isDestructive: true,
    act: ([{ etag }]) => call("DELETE", path`policies/${name}`, { conditions: { "If-Match": etag } }),
  });
}

/**
 * A text area over a copy of its lines, which carries the numbers and the marks.
 * @param {string} text
 * @param {Api.Mistake[]} mistakes
 * @param {(event: Event) => void} oninput
 */
function editor(text, mistakes, oninput) {
  const lines = text
    .split("\n")
    .map((line, at) => el("li", mistakes.some((it) => it.line === at + 1) ? "mistaken" : "", line));
  const area = el("textarea", {
    value: text,
    spellcheck: false,
    wrap: "off",
    ariaLabel: "Policy text",
    ariaInvalid: String(mistakes.length > 0),
    readOnly: !isOperator(),
    oninput,
  });
  const notes = mistakes.map(({ line, message }) => note("bad", el("strong", "", `Line ${line}: `), prose(message)));
  return [
    el("div", "editor", el("div", "", el("ol", { ariaHidden: "true" }, lines), area)),
    el("div", { role: "alert" }, notes),
  ];
}

/**
 * @param {string} selected
 * @param {Api.Policy | undefined} policy
 */
function origin(selected, policy) {
  if (!selected) return "It is kept in the state topic, and reaches every sidecar.";
  if (!policy) return "There is no policy of this name now. Saving creates it.";
  if (policy.source === "file")
    return "A file of this sidecar. Saving stores a copy that replaces it on every sidecar.";
  const inForce = policy.revision_in_force ? `revision ${policy.revision_in_force}` : "none";
  const here = policy.mistakes.length ? ` This sidecar cannot use it, and has ${inForce} in force.` : "";
  return `Revision ${policy.revision}${policy.replaces_file ? ", which replaces the file of this name" : ""}.${here}`;
}

/**
 * @param {PolicyDraft} draft
 * @param {Api.Policy | undefined} policy
 */
function conflict(draft, policy) {
  let what = /** @type {Child} */ ("This policy was deleted");
  if (policy?.changed_at)
    what = [`${policy.changed_by} saved revision ${policy.revision} on `, clock(policy.changed_at)];
  else if (policy) what = "The file that is in force has changed";
  return el(
    "div",
    { className: "note warn conflict", role: "alert" },
    el("strong", "", what, " while you were editing."),
    " Your text is kept below.",
    policy && lineDiff(draft.base, policy.text),
  );
}

/**
 * @param {PolicyDraft} draft
 * @param {string} selected
 */
function dryRun(draft, selected) {
  const topics = readTopics().value?.topics ?? [];
  const usual = topics.find((it) => it.policy === selected) ?? topics[0];
  const topic = (topics.find((it) => it.name === chosenTopic) ?? usual)?.name;
  if (!topic) return undefined;
  /** @param {Event} event */
  function oninput(event) {
    [chosenTopic, outcome] = [/** @type {HTMLSelectElement} */ (event.target).value, undefined];
  }
  async function run() {
    const body = { policy: draft.text, name: draft.name.trim() || undefined };
    /** @type {Api.Report} */
    const report = await call("POST", path`topics/${String(topic)}/dry-run`, { body });
    outcome = { about: subject(draft), view: dryRunReport(report, String(topic)) };
  }
  const options = topics.map(({ name }) => el("option", { key: name }, name));
  return buttons(
    el("select", { ariaLabel: "Topic to try it on", value: topic, oninput }, options),
    action("Dry run", "", () => attempt(draft, run)),
  );
}

/**
 * @param {string} selected Empty for a new policy.
 * @param {Api.Policy | undefined} policy
 */
export function policyCard(selected, policy) {
  const [stored, typed] = [untouched(selected, policy), policyDraft(selected)];
  const draft = typed ?? stored;
  /** @param {"name" | "text"} field */
  const edit = (field) => (/** @type {Event} */ event) => {
    const next = { ...draft, [field]: /** @type {HTMLInputElement} */ (event.target).value };
    setPolicyDraft(selected, next.text === stored.text && next.name === stored.name ? undefined : next);
    outcome = undefined;
  };
  const hasConflict = !isBusy && draft.etag !== stored.etag;
  const { view, error } = outcome?.about === subject(draft) && !hasConflict ? outcome : {};
  const mistakes = error?.mistakes ?? (typed ? [] : (policy?.mistakes ?? []));
  const name = el("input", { value: draft.name, placeholder: "Name", ariaLabel: "Policy name", oninput: edit("name") });
  return card(
    "policy",
    [selected || name, typed && tag("warn", "unsaved")],
    el("p", "muted", origin(selected, policy)),
    hasConflict && conflict(draft, policy),
    editor(draft.text, mistakes, edit("text")),
    el(
      "div",
      "foot",
      buttons(
        hasConflict
          ? action("Save over it…", "primary", () => askToOverwrite(draft, policy))
          : action("Save", "primary", () => attempt(draft, () => save(selected, draft, draft.etag))),
        typed && el("button", { onclick: () => askToDropDraft(selected) }, "Drop draft…"),
        policy?.source === "stored" && action("Delete…", "", () => askToDelete(selected)),
      ),
      dryRun(draft, selected),
    ),
    error?.mistakes.length ? undefined : failure(error),
    view,
  );
}

addEventListener("hashchange", () => {
  if (!isBusy) outcome = undefined;
  chosenTopic = undefined;
});
