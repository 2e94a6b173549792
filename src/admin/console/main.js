// The frame around every page, and the choice of the page that the address names.

import { address } from "./address.js";
import { auditPage } from "./audit.js";
import { closeDialog, dialog, showDialog } from "./dialog.js";
import { el, mount, redraw } from "./dom.js";
import { jobPage, jobsPage } from "./jobs.js";
import { letterPage } from "./letter.js";
import { lettersPage } from "./letters.js";
import { age, prose, sentence } from "./parts.js";
import { policiesPage } from "./policies.js";
import { forgetUnshown, readStatus } from "./readings.js";
import { identity, signInPage } from "./session.js";
import { sidecarsPage } from "./sidecars.js";
import { topicPage } from "./topic.js";
import { topicsPage } from "./topics.js";

/**
 * @import {Query} from "./address.js"
 * @import {Child} from "./dom.js"
 * @typedef {{id: string, label: string, all: (query: Query) => Child, one?: (name: string, query: Query) => Child}} Section
 */

/** @type {[Section, ...Section[]]} */
const SECTIONS = [
  { id: "topics", label: "Topics", all: topicsPage, one: topicPage },
  { id: "dead-letters", label: "Dead letters", all: lettersPage, one: letterPage },
  { id: "jobs", label: "Jobs", all: jobsPage, one: jobPage },
  { id: "policies", label: "Policies", all: () => policiesPage(""), one: policiesPage },
  { id: "sidecars", label: "Sidecars", all: sidecarsPage },
  { id: "audit", label: "Audit", all: auditPage },
];

/** @param {import("./readings.js").Reading<Api.Status>} status */
function trouble({ value, error }) {
  const since = value && [" What is shown is from ", age(value.now, " ago"), "."];
  const text = error
    ? [sentence(error.message), since]
    : value?.not_ready && prose(`The sidecar is not ready: ${value.not_ready}`);
  return text && el("p", { id: "trouble", role: "alert" }, text);
}

/** Names the page that is drawn, without its query. */
let place = "";

function view() {
  const [{ section: wanted, name, query }, status] = [address(), readStatus()];
  const section = SECTIONS.find(({ id }) => id === wanted) ?? SECTIONS[0];
  const needsToken = status.error?.status === 401;
  const links = SECTIONS.map(({ id, label }) =>
    el("a", { href: `#/${id}`, ariaCurrent: id === section.id ? "page" : null }, label),
  );
  const icon = el("img", { src: "console/icon.svg", alt: "", width: 22, height: 22 });
  const page = () => (name && section.one ? section.one(name, query) : section.all(query));
  document.title = [name, section.label, "headgate"].filter(Boolean).join(" · ");
  place = needsToken ? "sign-in" : `${section.id}/${name}`;
  return [
    el(
      "header",
      "",
      el("a", { className: "brand", href: "#/topics" }, icon, "headgate"),
      status.value && [el("nav", "", links), identity(status.value)],
    ),
    !needsToken && trouble(status),
    el("main", { key: place, tabIndex: -1 }, needsToken ? signInPage() : status.value && page()),
    dialog(),
  ];
}

/** @type {string | undefined} */
let placeBefore;
/** @type {Element | null} */
let targetBefore = null;

function onDrawn() {
  forgetUnshown();
  showDialog();
  // As after the load of a page, the keyboard and a screen reader go on from its top.
  if (placeBefore !== undefined && place !== placeBefore) {
    scrollTo(0, 0);
    const first = document.querySelector("main [autofocus]") ?? document.querySelector("main");
    /** @type {HTMLElement} */ (first).focus({ preventScroll: true });
  }
  const target = document.querySelector(".target");
  if (target && target !== targetBefore) {
    target.scrollIntoView({ block: "nearest" });
    /** @type {HTMLElement | null} */ (target.querySelector("[autofocus]"))?.focus({ preventScroll: true });
  }
  [placeBefore, targetBefore] = [place, target];
}

addEventListener("hashchange", closeDialog);
addEventListener("input", redraw);
mount(document.body, view, onDrawn);
