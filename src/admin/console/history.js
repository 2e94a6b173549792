// A stored policy's revisions, and going back to one.

import { path } from "./address.js";
import { call, get } from "./api.js";
import { changeList } from "./change.js";
import { ask } from "./dialog.js";
import { lineDiff } from "./diff.js";
import { el } from "./dom.js";
import { policyDraft } from "./drafts.js";
import { action, breakable, card, clock, count, failure, foldable, note, table } from "./parts.js";
import { reportEdit } from "./policy.js";
import { read } from "./readings.js";

/**
 * @param {string} name
 * @param {number} revision
 */
function askToRollBack(name, revision) {
  const to = path`policies/${name}/rollback`;
  /** @param {Api.Rollback["topics"][number]} it */
  const row = (it) => ({ cells: [breakable(it.topic), it.policy_before ?? "None", it.policy_after ?? "None"] });
  return ask({
    title: `Roll back to revision ${revision}`,
    read: () => /** @type {Promise<Api.Rollback>} */ (get(`${to}?revision=${revision}`)),
    body: ({ current_text, text, topics, lets_through }) => [
      lineDiff(current_text, text),
      el("p", "", `This affects ${count(topics.length, "topic")}.`),
      topics.length > 0 && table("fixed", ["Topic", "Policy now", "Policy then"], topics.map(row)),
      lets_through.length > 0 && [note("warn", "The events of these changes would pass:"), changeList(lets_through)],
      policyDraft(name) && el("p", "muted", "Your unsaved draft stays in the editor."),
    ],
    confirm: () => "Roll back",
    async act({ etag }) {
      /** @type {Api.Policy} */
      const policy = await call("POST", to, { body: { revision }, conditions: { "If-Match": etag } });
      await reportEdit(name, policy, `Rolled back to revision ${revision}.`);
    },
  });
}

/**
 * @param {string} name
 * @param {Api.Policy | undefined} policy
 */
export function historyCard(name, policy) {
  /** @type {import("./readings.js").Reading<{revisions: Api.Revision[]}>} */
  const { value, error } = read(path`policies/${name}/history`, 5000);
  const revisions = value?.revisions ?? [];
  const rows = revisions.map(({ revision, text, at, by, restores }, place) => {
    const what = text === null ? "Deleted" : restores ? `Back to ${restores}` : "Saved";
    const canRestore = text !== null && revision !== policy?.revision;
    return {
      key: String(revision),
      cells: [
        String(revision),
        foldable(`revision/${revision}`, what, () => lineDiff(revisions[place + 1]?.text ?? null, text)),
        clock(at),
        by,
        canRestore && action("Roll back…", "", () => askToRollBack(name, revision)),
      ],
    };
  });
  if (!rows.length) return error?.status === 404 ? undefined : failure(error);
  return card("", "History", table("history fixed stacks", ["Revision", "Edit", "When", "Who", ""], rows));
}
