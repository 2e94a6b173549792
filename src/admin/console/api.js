// Calls the admin's API as whoever has signed in.

export const NO_ANSWER = "The sidecar does not answer.";

export class Problem extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {{detail: string, mistakes?: Api.Mistake[]}} body
   */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.mistakes = body.mistakes ?? [];
  }

  /** @param {unknown} error */
  static of(error) {
    if (error instanceof Problem) return error;
    return new Problem(500, { detail: error instanceof Error ? error.message : String(error) });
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
 * @template T
 * @param {string} method
 * @param {string} to A path under /v1.
 * @param {{body?: unknown, conditions?: Record<string, string>, signal?: AbortSignal}} [request]
 * @returns {Promise<T>}
 */
export async function call(method, to, { body, conditions, signal } = {}) {
  const headers = new Headers(conditions);
  const [token, name] = [sessionStorage.getItem("token"), sessionStorage.getItem("name")?.trim()];
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (name) headers.set("From", encodeURIComponent(name));
  if (body !== undefined) headers.set("Content-Type", "application/json");
  const unanswered = () => {
    const doubt = method === "GET" ? "" : " It may have done this all the same.";
    throw new Problem(0, { detail: NO_ANSWER + doubt });
  };
  const response = await fetch(`v1/${to}`, { method, headers, signal, body: JSON.stringify(body) }).catch(unanswered);
  const text = await response.text().catch(unanswered);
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
