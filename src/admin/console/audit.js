// The audit trail, newest first.

import { get, path } from "./api.js";
import { button, clock, el, fill, prose, row, table } from "./dom.js";

/** @typedef {import("./api.js").AuditEntry} AuditEntry */

const PAGE = 100;

/** @param {AuditEntry} entry */
function line({ at, action, by, topic, policy, revision, change, permit, why }) {
  const href = policy ? path`#/policies/${policy}` : path`#/topics/${topic ?? ""}`;
  const detail = why ?? (change ? el("code", "", change) : revision !== null && `revision ${revision}`);
  return row(
    "",
    clock(at),
    el("span", "action", action.replaceAll("-", " ")),
    el("a", { href }, policy ?? topic),
    permit ? el("span", "", detail && prose(why ?? change ?? ""), el("small", "", " permit ", permit)) : detail,
    by,
  );
}

/** @returns {import("./dom.js").Page} */
export function auditPage() {
  const [card, notice] = [el("div", "card pane"), el("div", "")];
  /** @type {AuditEntry[] | undefined} */
  let entries;

  async function readMore() {
    const oldest = entries?.at(-1);
    /** @type {{entries: AuditEntry[]}} */
    const page = await get(`audit?limit=${PAGE}${oldest ? `&before=${oldest.offset}` : ""}`);
    entries = [...(entries ?? []), ...page.entries];
    const older = button("Older", "", notice, readMore);
    fill(
      card,
      entries.length
        ? table("", ["When", "What", "Of", "Detail", "Who"], entries.map(line))
        : el("p", "muted", "Nobody has changed anything yet."),
      page.entries.length === PAGE && el("div", "foot", older),
      notice,
    );
  }

  return {
    node: el("div", "", el("div", "title", el("h1", "", "Audit trail")), card),
    // Each reading goes through the whole state topic, so the page is not polled.
    refresh: () => (entries ? Promise.resolve() : readMore()),
  };
}
