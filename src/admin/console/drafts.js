// What someone has typed and not yet saved. It outlasts a visit to another page, and is only dropped on their word.

/**
 * A policy's text, with the ETag and the text that it was begun from. A new policy has neither.
 * @typedef {{name: string, text: string, etag: string | null, base: string | null}} PolicyDraft
 */

const KEY = "policy-drafts";

/** By the policy's name, or "" for a new one. They outlast a reload too. @type {Map<string, PolicyDraft>} */
const policies = new Map(JSON.parse(sessionStorage.getItem(KEY) ?? "[]"));

/** By a dead letter's id and side. They are row data, which is kept out of the browser's storage.
 * @type {Map<string, string>} */
export const corrections = new Map();

/** @param {string} name */
export const policyDraft = (name) => policies.get(name);

/**
 * @param {string} name
 * @param {PolicyDraft} [draft]
 */
export function setPolicyDraft(name, draft) {
  if (draft) policies.set(name, draft);
  else policies.delete(name);
  sessionStorage.setItem(KEY, JSON.stringify([...policies]));
}

export const draftedPolicies = () => [...policies.keys()];

export const countDrafts = () => policies.size + corrections.size;

export function dropDrafts() {
  corrections.clear();
  for (const name of draftedPolicies()) setPolicyDraft(name);
}

addEventListener("beforeunload", (event) => countDrafts() && event.preventDefault());
