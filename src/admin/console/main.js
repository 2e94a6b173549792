// Picks the page that the address names, keeps it fresh, and asks for a token when one is needed.

import { Problem, get, session } from "./api.js";
import { auditPage } from "./audit.js";
import { el, fill, messageOf, prose } from "./dom.js";
import { policiesPage } from "./policies.js";
import { topicsPage } from "./topics.js";

const REFRESH_MS = 2000;
const PAGES = new Map([
  ["topics", topicsPage],
  ["policies", policiesPage],
  ["audit", auditPage],
]);

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, trouble, signOut] = [find("main"), find("#trouble"), find("#sign-out")];
const name = /** @type {HTMLInputElement} */ (find("#name"));

/** @type {{name: string, page: import("./dom.js").Page} | undefined} */
let shown;
let isSigningIn = false;
let timer = 0;

/** @param {string | null} text */
function report(text) {
  fill(trouble, text && prose(text));
  trouble.hidden = !text;
}

function signIn() {
  const wasRefused = sessionStorage.getItem("token") !== null;
  sessionStorage.removeItem("token");
  [shown, isSigningIn, signOut.hidden] = [undefined, true, true];
  report(wasRefused ? "That token was refused." : null);
  const token = el("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  const form = el("form", "card sign-in", el("label", "", "Admin token", token), el("button", "primary", "Sign in"));
  form.onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", token.value.trim());
    isSigningIn = false;
    void refresh();
  };
  fill(main, form);
  token.focus();
}

async function show() {
  /** @type {import("./api.js").Status} */
  const status = await get("status");
  session.isOperator = status.role === "operator";
  session.clockAheadMs = Date.parse(status.now) - Date.now();
  find("#role").hidden = session.isOperator;
  name.hidden = !session.isOperator;
  signOut.hidden = sessionStorage.getItem("token") === null;

  const [, wanted = "", selected] = location.hash.split("/").map(decodeURIComponent);
  const pageName = PAGES.has(wanted) ? wanted : "topics";
  if (shown?.name !== pageName) {
    shown = { name: pageName, page: (PAGES.get(pageName) ?? topicsPage)() };
    fill(main, shown.page.node);
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.getAttribute("href") === `#/${pageName}` ? "page" : null;
    }
  }
  await shown.page.refresh(selected || undefined);
  report(status.not_ready && `The sidecar is not ready: ${status.not_ready}`);
}

/** Refreshes take turns, so that an old answer never lands on a newer one. */
let turn = Promise.resolve();

function refresh() {
  turn = turn.then(async () => {
    clearTimeout(timer);
    if (isSigningIn || (document.hidden && shown)) return;
    try {
      await show();
    } catch (error) {
      if (error instanceof Problem && error.status === 401) signIn();
      else report(messageOf(error));
    }
    timer = setTimeout(refresh, REFRESH_MS);
  });
  return turn;
}

name.value = localStorage.getItem("name") ?? "";
name.oninput = () => localStorage.setItem("name", name.value.trim());
signOut.onclick = () => {
  sessionStorage.removeItem("token");
  location.reload();
};
for (const event of ["hashchange", "visibilitychange", "stale"]) addEventListener(event, refresh);
void refresh();
