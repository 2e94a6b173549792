// Who is using the console. A token and a name last as long as the tab, and go together.

import { ask } from "./dialog.js";
import { el, redraw } from "./dom.js";
import { countDrafts, dropDrafts } from "./drafts.js";
import { count, failure, tag } from "./parts.js";
import { reread } from "./readings.js";

let isSigningIn = false;

export function signInPage() {
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
    sessionStorage.removeItem("name");
    sessionStorage.setItem("token", String(fields.get("token")).trim());
    isSigningIn = true;
    await reread("status");
    isSigningIn = false;
    redraw();
  }
  const wasRefused = !isSigningIn && sessionStorage.getItem("token") !== null;
  const token = { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autofocus: true };
  return el(
    "form",
    { className: "card pane sign-in", onsubmit },
    el("h1", "", "Sign in"),
    el("label", "", "Admin token", el("input", { ...token, autocomplete: "off" })),
    wasRefused && failure(new Error("That token was refused.")),
    el("button", "primary", "Sign in"),
  );
}

function signOut() {
  const act = () => {
    dropDrafts();
    sessionStorage.clear();
    location.reload();
  };
  if (!countDrafts()) return act();
  void ask({
    title: "Sign out",
    read: countDrafts,
    body: (drafts) => el("p", "", `${count(drafts, "unsaved draft")} will be lost.`),
    confirm: () => "Drop and sign out",
    isDestructive: true,
    isLocal: true,
    act,
  });
}

/** @param {Api.Verified} verified */
export function verifiedTag(verified) {
  const title = verified ? `The ${verified} gave this name` : "Nothing verified this name";
  return el("span", { className: verified ? "tag good" : "tag", title }, verified ? "verified" : "unverified");
}

/** @param {Api.Status} status */
export function identity({ role, caller }) {
  const label = "Your name, for the audit trail";
  const name = el("input", {
    value: sessionStorage.getItem("name") ?? "",
    ariaLabel: label,
    placeholder: "Your name",
    title: label,
    maxLength: 60,
    oninput: (event) => sessionStorage.setItem("name", /** @type {HTMLInputElement} */ (event.target).value),
  });
  return el(
    "div",
    "identity",
    caller.verified ? [el("strong", "", caller.name), verifiedTag(caller.verified)] : role === "operator" && name,
    role === "read-only" && tag("", "read-only"),
    sessionStorage.getItem("token") && el("button", { onclick: signOut }, "Sign out"),
  );
}
