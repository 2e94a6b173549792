// The page's address, `#/section/name?query`. It holds all that decides what is shown, so any link can be shared.

/** @typedef {Record<string, string | null | undefined>} Query */

export function address() {
  const [, section = "", name = "", query] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  // Unlike decodeURIComponent, this takes a link that was cut in the middle of an escape.
  const decoded = new URLSearchParams(`name=${name.replaceAll("+", "%2B")}`).get("name") ?? "";
  /** @type {Query} */
  const values = Object.fromEntries(new URLSearchParams(query));
  return { section, name: decoded, query: values };
}

/**
 * A template tag that escapes each value.
 * @param {TemplateStringsArray} parts
 * @param {...string} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * The members that have a value.
 * @param {Query} query
 */
export function given(query) {
  return Object.fromEntries(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : [])));
}

/**
 * @param {string} to
 * @param {Query} query
 */
export function withQuery(to, query) {
  const text = String(new URLSearchParams(given(query)));
  return text ? `${to}?${text}` : to;
}
