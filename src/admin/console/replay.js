// A topic's release, replay or discard: starts one, and shows its progress and then its summary.

import { call, get, path } from "./api.js";
import { action, count, el, failure, fill, prose } from "./dom.js";

/** @typedef {import("./api.js").Job} Job */

const POLL_MS = 300;

/** @param {Job} job */
function summary({ kind, state, progress, error, warnings = [] }) {
  let done = `Replayed ${count(progress.replayed, "event")}`;
  if (kind === "discard") {
    const queue = progress.replayed ? `, and replayed ${count(progress.replayed, "queued event")}` : "";
    done = `Discarded ${count(progress.discarded, "event")}${queue}`;
  }
  const again = progress.rewritten
    ? `, and wrote ${count(progress.rewritten, "newer record")} of their keys again`
    : "";
  const tone = state === "done" && !progress.left.length ? "note good" : "note";
  return [
    el("p", { className: tone, role: "status" }, `${state === "cancelled" ? "Cancelled. " : ""}${done}${again}.`),
    error && failure(error),
    ...warnings.map((warning) => el("p", "note", prose(warning))),
    ...progress.left.map((left) =>
      el("p", "note", `${count(left.count, "event")} left waiting (${left.cause}): `, prose(left.reason)),
    ),
  ];
}

/** @param {string} topic */
export function jobPanel(topic) {
  const [node, notice, label] = [el("div", ""), el("div", ""), el("span", "")];
  const bar = el("progress", { ariaLabel: "Progress" });
  /** @type {Job | undefined} */
  let job;
  let isPolling = false;
  const cancel = action("Cancel", "", notice, () => call("POST", path`jobs/${job?.id ?? ""}/cancel`));
  const running = el("div", "progress", label, bar, cancel);
  const isRunning = () => job?.state === "running";

  /** @param {Job} next */
  function show(next) {
    job = next;
    if (!isRunning()) return fill(node, ...summary(job));
    const { done, total } = job.progress;
    if (!running.isConnected) fill(node, running, notice);
    fill(
      label,
      job.kind === "discard" ? "Discarding" : "Replaying",
      total > 0 && ` ${done.toLocaleString("en")} of ${total.toLocaleString("en")}`,
    );
    if (total) bar.value = done / total;
    else bar.removeAttribute("value");
  }

  /** Follows the job closely until it ends. After a failure, the page's next refresh takes it up again. */
  async function follow() {
    if (isPolling || !isRunning()) return;
    isPolling = true;
    while (job && isRunning() && node.isConnected) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      /** @type {Job | undefined} */
      const next = await get(path`jobs/${job.id}`).catch(() => undefined);
      if (next) show(next);
      else break;
    }
    isPolling = false;
    if (!isRunning()) dispatchEvent(new Event("stale"));
  }

  return {
    node,
    isRunning,
    /**
     * @param {"releases" | "replays" | "discards"} kind
     * @param {object} order
     */
    async start(kind, order) {
      show(await call("POST", kind, order));
      void follow();
      dispatchEvent(new Event("stale"));
    },
    /** Finds a job that began elsewhere, or before the page was loaded. */
    async refresh() {
      if (isPolling) return;
      const before = job;
      /** @type {{jobs: Job[]}} */
      const { jobs } = await get("jobs");
      if (job !== before) return;
      const followed = isRunning() ? job?.id : undefined;
      const found = jobs.find(
        (it) => it.id === followed || (it.state === "running" && !it.dry_run && it.select.topic === topic),
      );
      if (found) show(found);
      else if (job && followed)
        show({ ...job, state: "failed", error: "The sidecar restarted. Run it again to finish." });
      void follow();
    },
  };
}
