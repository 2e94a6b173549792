// The list of policies, beside the editor of one of them.

import { path } from "./address.js";
import { el } from "./dom.js";
import { draftedPolicies, policyDraft } from "./drafts.js";
import { historyCard } from "./history.js";
import { once, tag, title } from "./parts.js";
import { policyCard } from "./policy.js";
import { read } from "./readings.js";
import { fileMistakeNotes, fileMistakes } from "./sidecars.js";

/**
 * @param {string} name Empty for a new policy.
 * @param {Api.Policy | undefined} policy
 * @param {string} selected
 */
function item(name, policy, selected) {
  const isMistaken = policy?.mistakes.length || fileMistakes().some(({ mistake }) => mistake.file === `${name}.toml`);
  return el(
    "a",
    { key: name, href: name ? path`#/policies/${name}` : "#/policies", ariaCurrent: String(name === selected) },
    name ? el("strong", "", name) : "New policy",
    policyDraft(name) && tag("warn", "unsaved"),
    policy && (isMistaken ? tag("bad", "mistake") : tag("", policy.source)),
    policy && el("small", "", policy.patterns.join(", ") || "governs nothing"),
  );
}

/** @param {string} selected */
export function policiesPage(selected) {
  /** @param {{policies: Api.Policy[]}} list */
  function view({ policies }) {
    const byName = new Map(policies.map((policy) => [policy.name, policy]));
    // A draft stays in the list though someone has deleted its policy.
    const names = [...new Set([...byName.keys(), ...draftedPolicies().filter(Boolean), ""])];
    const items = names.map((name) => item(name, byName.get(name), selected));
    const policy = byName.get(selected);
    const editor = el("div", "", policyCard(selected, policy), selected && historyCard(selected, policy));
    return el("div", "split", el("div", "card list", items), editor);
  }
  return [title("Policies"), fileMistakeNotes(), once(read("policies"), view)];
}
