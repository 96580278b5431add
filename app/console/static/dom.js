// Building elements. Strings only ever become text nodes, so a label can never be markup.

const SVG_TAGS = new Set(["svg", "circle", "line", "polyline", "text", "title"]);

/** `h("button.primary", {onclick}, "Save")`. A handler's error becomes a notice. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), reporting(value));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export function reporting(work) {
  return async (...parameters) => {
    try {
      await work(...parameters);
    } catch (error) {
      if (error.name !== "AbortError") notify(error.message, "error");
    }
  };
}

/** A button that ignores clicks while its work is running. */
export function button(text, work, kind = "plain") {
  const onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await work();
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = h(`button.${kind}`, { type: "button", onclick }, text);
  return element;
}

export function form(selector, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    return submit(Object.fromEntries(new FormData(event.target)), event.target);
  };
  return h(selector, { onsubmit }, children);
}

export const field = (name, control, hint) => h("label.field", {}, h("span", {}, name), control, hint && h("small", {}, hint));
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const empty = (title, ...children) => h("div.empty", {}, h("h2", {}, title), children);
export const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function select(name, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", { name }, Object.entries(options).map(option));
}

export function table(headings, rows) {
  const line = (cells, tag) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, line(headings, "th")), h("tbody", {}, rows.map((row) => line(row, "td")))));
}

export function notify(text, kind = "done") {
  const notice = h(`div.notice.${kind}`, { role: kind === "error" ? "alert" : null, onclick: () => notice.remove() }, text);
  document.getElementById("notices").append(notice);
  setTimeout(() => notice.remove(), kind === "error" ? 12000 : 4000);
}

/** Resolves to the dialog's fields, or to null if it is dismissed. */
export function ask(title, content, action, kind = "primary") {
  return new Promise((resolve) => {
    const submit = (fields) => {
      resolve(fields);
      dialog.close();
    };
    const onclose = () => {
      resolve(null);
      dialog.remove();
    };
    const buttons = h("div.row.end", {}, button("Cancel", () => dialog.close()), h(`button.${kind}`, {}, action));
    const dialog = h("dialog", { "aria-label": title, onclose }, form("form.stack", submit, h("h2", {}, title), content, buttons));
    document.body.append(dialog);
    dialog.showModal();
  });
}

export const confirmed = (title, consequence, action) => ask(title, h("p", {}, consequence), action, "danger");

export async function askLabel(title, names, action, value = "") {
  const input = h("input", { name: "label", required: true, list: "known-labels", autocomplete: "off", value });
  const known = h("datalist", { id: "known-labels" }, names.map((name) => h("option", { value: name })));
  return (await ask(title, [field("Label", input), known], action))?.label.normalize().trim();
}

export function copyable(name, text) {
  const code = h("pre", { tabindex: 0 }, text);
  const copy = async () => {
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(text);
    notify(navigator.clipboard ? "Copied." : "It is selected: copy it with your keyboard.");
  };
  return h("div.copyable", {}, h("div.row.between", {}, h("h3", {}, name), button(`Copy ${name}`, copy, "quiet")), code);
}
