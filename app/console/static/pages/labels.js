// The Teach page's list of labels, and what can be done to one.

import { call, listAll, session } from "../api.js";
import { ask, askLabel, confirmed } from "../dialogs.js";
import { badge, button, count, form, h, notify } from "../dom.js";
import { completion, matching, nearDuplicate, tidy } from "../label-box.js";
import { change } from "../state.js";
import { followLabel } from "../uploads.js";
import { useState } from "../vendor/hooks.js";

const MOST_SHOWN = 200;

export function LabelList({ labels, current, choose, hasCounts }) {
  const [text, setText] = useState("");
  const byName = new Map(labels.map((label) => [label.name, label]));
  const names = [...byName.keys()];
  const [found, completed] = [text.trim() ? matching(names, text) : names, completion(names, text)];
  const pick = (name) => {
    setText("");
    choose(name);
  };
  async function add() {
    const [typed, near] = [tidy(text), nearDuplicate(names, text)];
    const question = near && h("p", {}, `There is already “${near}”. Two labels for one thing would confuse it.`);
    if (typed && (!near || (await ask(`Add “${typed}”?`, question, "Add it anyway")))) pick(typed);
  }
  const entry = (name) => {
    const { sample_count: size, archived } = byName.get(name);
    const note = name === completed ? "Enter" : hasCounts && `${archived ? "archived · " : ""}${size.toLocaleString()}`;
    return h("button", { key: name, "aria-current": name === current || undefined, onclick: () => pick(name) }, h("span", {}, name), h("small", {}, note));
  };
  const oninput = (event) => setText(event.target.value);
  const search = h("input", { "aria-label": "Find or add a label", placeholder: "Find or add a label", autocomplete: "off", value: text, oninput });
  const more = found.length - MOST_SHOWN;
  return [
    form("form.row.tight", () => (completed ? pick(completed) : add()), search, button("Add", add, "primary")),
    h("div.labels", {}, found.slice(0, MOST_SHOWN).map(entry), more > 0 && h("small", {}, `${more} more. Type to find one.`)),
  ];
}

/** Resolves to the label that it has joined, or to null if the user thinks better of it. */
export async function merge(path, label, name) {
  const consequence = `The ${count(label.sample_count, "sample")} of “${label.name}” will join “${name}”. This cannot be undone.`;
  if (!(await confirmed("Merge the labels?", consequence, "Merge"))) return null;
  return rename(path, label, name, { expected_count: label.sample_count });
}

function rename(path, label, name, query) {
  return change(async () => {
    // An upload may have stored a draft's first samples since it was drawn.
    const { id } = label.id ? label : ((await listAll(`${path}/labels`)).find((own) => own.name === label.name) ?? {});
    const renamed = id ? await call("PATCH", `${path}/labels/${id}`, { json: { name }, query }) : { name };
    followLabel(path, label.name, renamed);
    return renamed;
  });
}

/** `leave(label, next)` is called once it has become another, or is deleted. */
export function LabelHeading({ path, label, names, leave }) {
  const address = `${path}/labels/${label.id}`;
  async function askName() {
    const name = await askLabel("Rename, or merge into another label", names, "Rename", label.name);
    if (!name || name === label.name) return;
    const isTaken = (error) => error.problem?.sample_count !== undefined;
    const next = await rename(path, label, name, { merge: false }).catch((error) => (isTaken(error) ? merge(path, label, name) : Promise.reject(error)));
    if (next) leave(label, next);
  }
  async function remove() {
    const consequence = `“${label.name}” and its ${count(label.sample_count, "sample")} will be deleted. This cannot be undone.`;
    if (label.id && !(await confirmed("Delete the label?", consequence, "Delete"))) return;
    if (label.id) await change(() => call("DELETE", address, { query: { expected_count: label.sample_count } }));
    leave(label);
  }
  async function archive() {
    await change(() => call("PATCH", address, { json: { archived: !label.archived } }));
    notify(label.archived ? `“${label.name}” is answered again.` : `“${label.name}” is no longer answered. Its samples stay.`);
  }
  if (!session.may("curate")) return h("h2", {}, label.name);
  const archiving = label.id && button(label.archived ? "Bring back" : "Archive", archive, "quiet");
  return h(
    "div.row.between",
    {},
    h("h2", {}, label.name, " ", h("small", {}, count(label.sample_count, "sample")), " ", label.archived && badge("Archived")),
    h("div.row", {}, button("Rename or merge", askName, "quiet"), archiving, button("Delete label", remove, "quiet")),
  );
}
