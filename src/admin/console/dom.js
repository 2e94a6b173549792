// Draws the page from a description of it, and changes only the nodes that differ from the last drawing. So the
// focus, a selection and what is being typed all outlast a refresh. A string only ever becomes text, never markup.

/**
 * @typedef {{tag: string, properties: Record<string, unknown>, children: Child[]}} View
 * @typedef {View | string | false | null | undefined | Children} Child
 * @typedef {Array<Child>} Children
 * @typedef {{key?: string, attributes?: Record<string, string>}} Extras
 */

const SVG = "http://www.w3.org/2000/svg";

/**
 * Describes an element. It keeps its node while its place, or its `key` if it has one, stays the same.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<Omit<HTMLElementTagNameMap[Tag], "attributes">> & Extras} properties A string gives the classes.
 * @param {...Child} children
 * @returns {View}
 */
export function el(tag, properties, ...children) {
  return { tag, properties: typeof properties === "string" ? { className: properties } : properties, children };
}

/**
 * @param {"svg" | "path"} tag
 * @param {Record<string, string>} attributes
 * @param {...Child} children
 * @returns {View}
 */
export function shape(tag, attributes, ...children) {
  return { tag, properties: { attributes }, children };
}

/**
 * Names each child by all that a node cannot be changed in: its place, its tag, and which properties it has.
 * @param {Child} child
 * @param {string} place
 * @returns {[string, View | string][]}
 */
function named(child, place) {
  if (Array.isArray(child)) return child.flatMap((it, at) => named(it, `${place}/${keyOf(it) ?? at}`));
  if (!child) return [];
  return [[typeof child === "string" ? place : `${place} ${child.tag} ${Object.keys(child.properties)}`, child]];
}

/** @param {Child} child */
const keyOf = (child) => (child instanceof Object && "tag" in child ? child.properties.key : undefined);

/** @type {WeakMap<Element, Map<string, {node: ChildNode, view: View | string}>>} */
const drawn = new WeakMap();

/**
 * @param {Element} parent
 * @param {Child} children
 */
function patch(parent, children) {
  const [before, views, now] = [drawn.get(parent) ?? new Map(), new Map(named(children, "")), new Map()];
  for (const [name, { node }] of before) if (!views.has(name)) node.remove();
  let next = parent.firstChild;
  for (const [name, view] of views) {
    const old = before.get(name);
    const node = old?.node ?? create(view);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof view !== "string") update(node, view, old?.view.properties ?? {});
    else if (view !== old?.view) node.data = view;
    now.set(name, { node, view });
  }
  drawn.set(parent, now);
}

/** @param {View | string} view */
function create(view) {
  if (typeof view === "string") return new Text();
  const isShape = view.tag === "svg" || view.tag === "path";
  return isShape ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

/**
 * @param {Element} node
 * @param {View} view
 * @param {Record<string, unknown>} before
 */
function update(node, { properties: { attributes, ...properties }, children }, before) {
  // A select can take a value only once it has its options.
  patch(node, children);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const [name, value] of Object.entries(properties)) {
    if (value !== before[name]) Object.assign(node, { [name]: value });
  }
}

let draw = () => {};
let isDue = false;

/**
 * @param {Element} root
 * @param {() => Child} view
 * @param {() => void} onDrawn
 */
export function mount(root, view, onDrawn) {
  draw = () => {
    isDue = false;
    patch(root, view());
    onDrawn();
  };
  draw();
}

/** Draws again, once the code that is running has made all of its changes. */
export function redraw() {
  if (!isDue) queueMicrotask(draw);
  isDue = true;
}
