// The admin's API, and the shapes of its answers. /v1/openapi.json describes them in full.

/**
 * @typedef {{version: string, role: "operator" | "read-only", not_ready: string | null, now: string}} Status
 * @typedef {"blocked" | "held" | "adapting" | "incomplete" | "flowing" | "idle"} Flow
 * @typedef {{step_seconds: number, delivered: number[], refused: number[]}} Rates
 * @typedef {{outcome: "equal" | "different" | "incomplete", is_key_range: boolean, finished_at: string,
 *   tables: string[], table_rows: number, topic_rows: number, missing: number, extra: number, different: number,
 *   unsettled: number, not_compared: number, excluded_columns: number,
 *   replica_differences: number | null}} VerifyResult
 * @typedef {{result: VerifyResult | null, proved_equal_at: string | null, key_range: VerifyResult | null}} VerifyStatus
 * @typedef {{name: string, flow: Flow, since: string | null, policy: string | null, waiting_changes: string[],
 *   adapted_events?: number, refused_events?: number,
 *   waiting_dead_letters: number, rules: string[], rates: Rates, verification: VerifyStatus,
 *   counts: {delivered: number, dead_lettered: number, observed: number, blocked: number}}} Topic
 * @typedef {{topics: Topic[], counted_at: string | null, count_failed: string | null}} TopicList
 * @typedef {{type: string, nullable: boolean}} Shape
 * @typedef {{side: string, record_type: string | null, format: string, revision: number,
 *   columns: (Shape & {name: string})[]}} Baseline
 * @typedef {{policy: string | null, source: string | null, why: string}} Governance
 * @typedef {{description: string, rule: string | null}} Difference
 * @typedef {{name: string, before: Shape | null, after: Shape | null, differences: Difference[]}} ColumnChange
 * @typedef {{id: string, status: string, releasing?: boolean, side: string, record_type: string | null,
 *   adapting?: boolean, not_adapted?: string[],
 *   since: string, columns: ColumnChange[], other_differences: Difference[], registry_refused: string | null}} Change
 * @typedef {{json?: unknown, text?: string, base64?: string} | null} Data
 * @typedef {{id: string, at: string, rule: string, path: string, reason: string, change: string | null,
 *   damage: string | null, size_bytes: number,
 *   record: {key: Data, value: Data, readable_key: unknown, readable_value: unknown} | null}} DeadLetter
 * @typedef {{id: string, kind: "replay" | "release" | "discard", state: "running" | "done" | "cancelled" | "failed",
 *   select: {topic: string | null}, dry_run: boolean, error: string | null, warnings?: string[],
 *   progress: {total: number, done: number, replayed: number, rewritten: number, discarded: number,
 *     left: {cause: string, count: number, reason: string}[]}}} Job
 * @typedef {{line: number, message: string}} Mistake
 * @typedef {{name: string, source: "stored" | "file", text: string, etag: string, patterns: string[],
 *   replaces_file: boolean, revision: number | null, revision_in_force: number | null, mistakes: Mistake[]}} Policy
 * @typedef {{revision: number, text: string | null, at: string, by: string, restores: number | null}} Revision
 * @typedef {{passed: number, adapted?: number, refused: number,
 *   findings: {rule: string, reason: string, count: number}[]}} Tally
 * @typedef {{governs: boolean, observes: boolean, recent: Tally, dead_letters: Tally}} Report
 * @typedef {{offset: number, at: string, action: string, by: string, topic: string | null, policy: string | null,
 *   revision: number | null, change: string | null, permit?: string | null, why: string | null}} AuditEntry
 */

/** What the last answer to /v1/status said. */
export const session = { isOperator: false, clockAheadMs: 0 };

export class Problem extends Error {
  /**
   * @param {number} status
   * @param {{detail: string, mistakes?: Mistake[]}} body
   */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.mistakes = body.mistakes ?? [];
  }
}

/** A number of a row, in its own digits, which a double could not always hold. */
export class Digits {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  toJSON() {
    return this.text;
  }
}

/**
 * @param {string} _name
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepDigits(_name, value, context) {
  const isInexact = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isInexact && context?.source ? new Digits(context.source) : value;
}

/**
 * A template tag for a path under /v1 that escapes each value.
 * @param {TemplateStringsArray} parts
 * @param {...string} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * @template T
 * @param {string} method
 * @param {string} to
 * @param {unknown} [body]
 * @param {Record<string, string>} [conditions]
 * @returns {Promise<T>}
 */
export async function call(method, to, body, conditions) {
  const headers = new Headers(conditions);
  const [token, name] = [sessionStorage.getItem("token"), localStorage.getItem("name")];
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (name) headers.set("From", encodeURIComponent(name));
  if (body !== undefined) headers.set("Content-Type", "application/json");
  const response = await fetch(`v1/${to}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Problem(0, { detail: "The sidecar does not answer." });
  });
  const text = await response.text();
  if (response.ok) return JSON.parse(text || "null", keepDigits);
  const isProblem = response.headers.get("Content-Type") === "application/problem+json";
  throw new Problem(response.status, isProblem ? JSON.parse(text) : { detail: `The answer was ${response.status}.` });
}

/**
 * @template T
 * @param {string} to
 * @returns {Promise<T>}
 */
export function get(to) {
  return call("GET", to);
}
