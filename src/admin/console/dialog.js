// Asks before each act. What the question shows is read once and then stands still, and the act is given that very
// reading, so that it can hold the API to it.

import { Problem } from "./api.js";
import { el, redraw } from "./dom.js";
import { buttons, failure, note, whyOff } from "./parts.js";
import { refresh } from "./readings.js";

/**
 * @template T
 * @typedef {object} Question
 * @property {string} title
 * @property {() => Promise<T> | T} read
 * @property {(shown: T) => import("./dom.js").Child} body
 * @property {(shown: T) => string | false} confirm The button's label, or false if there is nothing to do.
 * @property {boolean} [isDestructive]
 * @property {boolean} [isLocal] It changes nothing but this tab.
 * @property {(shown: T, fields: FormData) => unknown} act
 */
/** @typedef {{question: Question<any>, shown?: unknown, error?: Problem, isBusy?: boolean, isAskedAgain?: boolean}} Asking */

/** @type {Asking | undefined} */
let asking;

/**
 * @template T
 * @param {Question<T>} question
 * @param {boolean} [isAskedAgain]
 */
export async function ask(question, isAskedAgain) {
  /** @type {Asking} */
  const mine = (asking = { question, isAskedAgain });
  redraw();
  try {
    mine.shown = await question.read();
  } catch (error) {
    mine.error = Problem.of(error);
  }
  redraw();
}

/**
 * @param {Asking} mine
 * @param {SubmitEvent} event
 */
async function submit(mine, event) {
  event.preventDefault();
  if (mine.isBusy) return;
  Object.assign(mine, { isBusy: true, error: undefined });
  redraw();
  try {
    await mine.question.act(mine.shown, new FormData(/** @type {HTMLFormElement} */ (event.target)));
    if (asking === mine) closeDialog();
  } catch (error) {
    mine.error = Problem.of(error);
    // The question comes back with a failure, even if it was closed meanwhile.
    asking ??= mine;
    if (mine.error.status === 412 && asking === mine) void ask(mine.question, true);
  }
  mine.isBusy = false;
  redraw();
  void refresh();
}

export function closeDialog() {
  asking = undefined;
  redraw();
}

/** @param {Asking} mine */
function form(mine) {
  const { question, shown, error, isBusy, isAskedAgain } = mine;
  const label = shown !== undefined && question.confirm(shown);
  const confirm = {
    className: question.isDestructive ? "primary bad" : "primary",
    disabled: !question.isLocal && Boolean(whyOff()),
    ariaDisabled: String(Boolean(isBusy)),
  };
  return el(
    "form",
    { onsubmit: (/** @type {SubmitEvent} */ event) => submit(mine, event) },
    el("h2", { id: "question" }, question.title),
    isAskedAgain && note("warn", "This changed while you were reading, so nothing was done. Here it is as it is now."),
    shown === undefined ? !error && el("p", "muted loading", "Reading…") : el("div", "", question.body(shown)),
    failure(error),
    buttons(
      el("button", { type: "button", autofocus: true, onclick: closeDialog }, label && !isBusy ? "Cancel" : "Close"),
      label && el("button", confirm, isBusy ? "Working…" : label),
    ),
  );
}

export function dialog() {
  const attributes = { "aria-labelledby": "question" };
  return el("dialog", { oncancel: closeDialog, attributes }, asking && form(asking));
}

/** @type {HTMLInputElement | null} */
let fieldBefore = null;

/** To be called after each drawing. The focus starts on Cancel, and moves to a field that must be filled in. */
export function showDialog() {
  const node = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));
  if (!asking) node.close();
  else if (!node.open) node.showModal();
  const field = /** @type {HTMLInputElement | null} */ (node.querySelector("input[required]"));
  if (field !== fieldBefore) field?.focus();
  fieldBefore = field;
}
