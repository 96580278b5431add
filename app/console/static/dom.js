// The parts that pages are made of. Preact only ever turns a string into text, so a label can never be markup.

import { shared } from "./state.js";
import { useRef, useState } from "./vendor/hooks.js";
import { createElement } from "./vendor/preact.js";

const NOTICE_MILLISECONDS = 4000;
const LONG_NOTICE_MILLISECONDS = 15000; // for an error, or a change that can be undone

/** `h("button.primary", {onclick}, "Save")`, or `h(Component, properties)`. A handler's error becomes a notice. */
export function h(selector, attributes = {}, ...children) {
  if (typeof selector === "function") return createElement(selector, attributes, ...children);
  const [tag, ...classes] = selector.split(".");
  const entries = Object.entries(attributes).map(([name, value]) => [name, name.startsWith("on") && value ? reporting(value) : value]);
  return createElement(tag, { class: classes.join(" ") || undefined, ...Object.fromEntries(entries) }, ...children);
}

export function reporting(work) {
  return async (...parameters) => {
    try {
      await work(...parameters);
    } catch (error) {
      if (error.name !== "AbortError") notify(error.message, { kind: "error" });
    }
  };
}

/** Work that cannot be started again while it runs. */
function useOnce() {
  const [isBusy, setBusy] = useState(false);
  const isRunning = useRef(false);
  const run = async (work) => {
    if (isRunning.current) return;
    setBusy((isRunning.current = true));
    try {
      await work();
    } finally {
      setBusy((isRunning.current = false));
    }
  };
  return [isBusy || undefined, run];
}

// The second click of a double click may land on whatever has taken the first one's place, so it counts nowhere.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button:not(.labels *)")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

function Button({ text, work, kind, attributes }) {
  const [isBusy, run] = useOnce();
  return h(`button.${kind}`, { type: "button", "aria-busy": isBusy, onclick: () => run(work), ...attributes }, text);
}

function Form({ selector, submit, children }) {
  const [isBusy, run] = useOnce();
  const onsubmit = (event) => {
    event.preventDefault();
    return run(() => submit(Object.fromEntries(new FormData(event.target)), event.target));
  };
  return h(selector, { onsubmit, "aria-busy": isBusy }, children);
}

export const button = (text, work, kind = "plain", attributes = {}) => h(Button, { text, work, kind, attributes });
export const form = (selector, submit, ...children) => h(Form, { selector, submit }, ...children);
export const field = (name, control, hint) => h("label.field", {}, h("span", {}, name), control, hint && h("small", {}, hint));
export const card = (title, ...children) => h("section.card.stack", {}, title && h("h2", {}, title), ...children);
export const empty = (title, ...children) => h("div.empty", {}, h("h2", {}, title), ...children);
export const figure = (value, name) => h("div.figure", {}, h("b", {}, value), h("small", {}, name));
export const part = (title, ...content) => h("div", {}, h("h3", {}, title), ...content);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, {}, text);
export const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** `options` is a list of [value, text]. */
export function select(name, options, chosen, attributes = {}) {
  return h("select", { name, ...attributes }, options.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text)));
}

/** `keys` name the rows, so that a row's buttons stay with it when others come and go. */
export function table(headings, rows, keys = []) {
  const line = (cells, tag, key) => h("tr", { key }, cells.map((cell) => h(tag, {}, cell)));
  const body = h("tbody", {}, rows.map((row, index) => line(row, "td", keys[index])));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, line(headings, "th")), body));
}

/** Draw what `useLoad` gave. A failure shows above whatever was loaded before it. */
export function shown({ value, error, reload }, draw) {
  const failure = error && h("div.failure.row.between", {}, h("span", { role: "alert" }, error.message), button("Try again", reload));
  return [failure, value === undefined ? !error && h("progress", { "aria-label": "Loading" }) : draw(value)];
}

export const notices = shared([]);

export function notify(text, { kind = "done", undo } = {}) {
  const notice = { text, kind, undo, close: () => notices.set(notices.get().filter((other) => other !== notice)) };
  notices.set([...notices.get().slice(-2), notice]); // more than three would cover a phone's screen
  setTimeout(notice.close, kind === "error" || undo ? LONG_NOTICE_MILLISECONDS : NOTICE_MILLISECONDS);
}

export function Notice({ notice: { text, kind, undo, close } }) {
  const takeBack = async () => {
    await undo();
    close();
  };
  const dismiss = button("×", close, "quiet", { "aria-label": "Dismiss" });
  return h(`div.notice.row.tight.${kind}`, { role: kind === "error" ? "alert" : undefined }, h("span", {}, text), undo && button("Undo", takeBack, "quiet"), dismiss);
}

function Copyable({ name, text }) {
  const code = useRef();
  const copy = async () => {
    getSelection().selectAllChildren(code.current);
    await navigator.clipboard?.writeText(text);
    notify(navigator.clipboard ? "Copied." : "It is selected: copy it with your keyboard.");
  };
  const heading = h("div.row.between", {}, h("h3", {}, name), button(`Copy ${name}`, copy, "quiet"));
  return h("div.copyable", {}, heading, h("pre", { tabindex: 0, ref: code }, text));
}

export const copyable = (name, text) => h(Copyable, { name, text });
