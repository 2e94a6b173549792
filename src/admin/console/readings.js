// Keeps fresh each answer of the API that the page is showing, and forgets it when the page no longer does.

import { Problem, call } from "./api.js";
import { redraw } from "./dom.js";

/**
 * With an `error`, the `value` is the last one known, and may no longer be so.
 * @template T
 * @typedef {{value?: T, error?: Problem}} Reading
 */
/**
 * @typedef {Reading<any> & {everyMs: number, isShown: boolean, receivedMs: number, timer?: number,
 *   request?: AbortController}} Poll
 */

/** Some answers take a reading of a whole topic, so the sidecar gets this much rest for the time that one took. */
const REST_PER_WORK = 4;
const MAX_REST_MS = 60_000;
/** The status needs no work, so a sidecar that takes this long over it is not answering. */
const STATUS_TIMEOUT_MS = 5000;
const STATUS = "status";

/** @type {Map<string, Poll>} */
const polls = new Map();

/**
 * Gives what is known so far. The page is drawn again with each answer.
 * @param {string} to
 * @param {number} [everyMs]
 * @returns {Reading<any>}
 */
export function read(to, everyMs = 2000) {
  let poll = polls.get(to);
  if (!poll) {
    poll = { everyMs, isShown: true, receivedMs: 0 };
    polls.set(to, poll);
    void load(to, poll);
  }
  return Object.assign(poll, { everyMs, isShown: true });
}

/** @param {Poll} poll */
function stop(poll) {
  clearTimeout(poll.timer);
  poll.request?.abort();
}

/**
 * @param {string} to
 * @param {Poll} poll
 */
async function load(to, poll) {
  stop(poll);
  const [{ signal }, beganMs] = [(poll.request = new AbortController()), Date.now()];
  const limit = to === STATUS ? AbortSignal.any([signal, AbortSignal.timeout(STATUS_TIMEOUT_MS)]) : signal;
  /** @type {Reading<unknown>} */
  const { value, error } = await call("GET", to, { signal: limit }).then(
    (value) => ({ value }),
    (error) => ({ error: Problem.of(error) }),
  );
  // A newer request has taken its place.
  if (signal.aborted) return;
  const hadFailed = Boolean(poll.error);
  const isPassing = error && (error.status === 0 || error.status >= 500);
  Object.assign(poll, { error }, !isPassing && { value, receivedMs: Date.now() });
  if (to === STATUS && error) for (const other of polls.values()) other.error = error;
  else if (to === STATUS && hadFailed) void refresh();
  const restMs = error ? 0 : Math.min((Date.now() - beganMs) * REST_PER_WORK, MAX_REST_MS);
  const waitMs = to === STATUS ? poll.everyMs : Math.max(poll.everyMs, restMs);
  if (waitMs < Infinity) poll.timer = setTimeout(() => document.hidden || load(to, poll), waitMs);
  redraw();
}

/** Reads everything but the status again, at once. */
export function refresh() {
  return Promise.all([...polls].map(([to, poll]) => to !== STATUS && load(to, poll)));
}

/** @param {string} to */
export async function reread(to) {
  const poll = polls.get(to);
  if (poll) await load(to, poll);
}

/** To be called after each drawing. */
export function forgetUnshown() {
  for (const [to, poll] of polls) {
    if (!poll.isShown) {
      stop(poll);
      polls.delete(to);
    }
    poll.isShown = false;
  }
}

/** @returns {Reading<Api.Status>} */
export const readStatus = () => read(STATUS);

/** @returns {Reading<Api.SidecarList>} */
export const readSidecars = () => read("sidecars", 3000);

/** @returns {Reading<Api.TopicList>} */
export const readTopics = () => read("topics");

/** The time by the sidecar's clock. */
export function nowMs() {
  const status = polls.get(STATUS);
  return Date.now() + (status?.value ? Date.parse(status.value.now) - status.receivedMs : 0);
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) for (const [to, poll] of polls) void load(to, poll);
});
