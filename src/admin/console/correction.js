// Edits a dead letter's key and value, and replays the corrected record in its place.

import { path } from "./address.js";
import { ask } from "./dialog.js";
import { lineDiff } from "./diff.js";
import { el, redraw } from "./dom.js";
import { corrections } from "./drafts.js";
import { action, buttons, card, note, prose } from "./parts.js";
import { startJob } from "./resolve.js";

const SIDES = /** @type {const} */ (["key", "value"]);
const FORMS = /** @type {const} */ (["row", "text", "base64"]);
const HINTS = { row: "as JSON, which is encoded under its schema", text: "as text", base64: "in Base64" };

/** The ids of the letters whose editors are open. @type {Set<string>} */
const opened = new Set();

/**
 * Each side in the most readable form that it has, with what has been typed over it.
 * @param {Api.WholeLetter} letter
 */
function sides({ id, editable }) {
  return SIDES.map((side) => {
    const form = FORMS.find((it) => typeof editable?.[side]?.[it] === "string") ?? "text";
    const [key, original] = [`${id}/${side}`, editable?.[side]?.[form] ?? ""];
    return { side, form, key, original, text: corrections.get(key) ?? original, isEdited: corrections.has(key) };
  });
}

/** @param {Api.WholeLetter} letter */
export const isCorrecting = ({ id }) => opened.has(id);

/** @param {Api.WholeLetter} letter */
export function startCorrecting({ id }) {
  opened.add(id);
  redraw();
}

/** @param {Api.WholeLetter} letter */
function close(letter) {
  for (const { key } of sides(letter)) corrections.delete(key);
  opened.delete(letter.id);
  redraw();
}

/** @param {Api.WholeLetter} letter */
function askToCorrect(letter) {
  return ask({
    title: "Replay the corrected event",
    read: () => sides(letter).filter(({ isEdited }) => isEdited),
    body: (edited) => [
      edited.map(({ side, original, text }) => [el("h3", "", `Its ${side}`), lineDiff(original, text)]),
      el("p", "muted", prose(`It is judged again, and written to \`${letter.topic}\` in the dead letter's place.`)),
    ],
    confirm: () => "Replay 1 event",
    async act(edited) {
      const body = Object.fromEntries(edited.map(({ side, form, text }) => [side, { [form]: text }]));
      await startJob(path`dead-letters/${letter.id}/correction`, body);
      close(letter);
    },
  });
}

/** @param {Api.WholeLetter} letter */
function askToDrop(letter) {
  return ask({
    title: "Drop your correction",
    read: () => letter,
    body: () => el("p", "", "What you have typed will be lost."),
    confirm: () => "Drop it",
    isDestructive: true,
    isLocal: true,
    act: close,
  });
}

/** @param {Api.WholeLetter} letter */
export function correctionCard(letter) {
  const editors = sides(letter).map(({ side, form, key, original, text }) => {
    /** @param {Event} event */
    function oninput(event) {
      const { value } = /** @type {HTMLTextAreaElement} */ (event.target);
      if (value === original) corrections.delete(key);
      else corrections.set(key, value);
    }
    const rows = Math.min(20, Math.max(text.split("\n").length, Math.ceil(text.length / 100)) + 1);
    const autofocus = side === (letter.event?.fault?.side ?? "value");
    const area = el("textarea", { value: text, rows, autofocus, spellcheck: false, oninput });
    return el("label", "", el("span", "", `Corrected ${side} `, el("small", "", HINTS[form])), area);
  });
  const isEdited = sides(letter).some((it) => it.isEdited);
  const isWaiting = letter.status === "waiting";
  return card(
    "correction target",
    ["Correction", isEdited && el("small", "", "not replayed yet")],
    !isWaiting && note("warn", `This dead letter has been ${letter.status} meanwhile.`),
    editors,
    buttons(
      isWaiting &&
        action("Replay corrected…", "primary", () => askToCorrect(letter), isEdited ? "" : "Nothing is edited"),
      el("button", { onclick: () => (isEdited ? askToDrop(letter) : close(letter)) }, "Cancel"),
    ),
  );
}
