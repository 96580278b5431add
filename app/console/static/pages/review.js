// Labelling what waits, and checking labels that look wrong.

import { call, listAll, session } from "../api.js";
import { askLabel } from "../dialogs.js";
import { button, card, count, empty, h, notify, percent, shown, table } from "../dom.js";
import { Grid } from "../grid.js";
import { erase, relabel } from "../samples.js";
import { addressOf, useLoad } from "../state.js";
import { useRef, useState } from "../vendor/hooks.js";
import { merge } from "./labels.js";

const SHOWN = 24;
const MOST_ROWS = 10;
const HINT = "Keys: arrows, Enter to accept, 1 to 3 to choose, L for another label, O to open, Space to select, Delete.";

/**
 * An item has an `id`, its `label`, a `suggested_label`, a `caption`, and `choices`: the labels that a key or click gives.
 * It leaves the moment that it is decided, and nothing else moves until all have left.
 */
function Pile({ path, title, names, items, total = items.length, reload, note, whenEmpty, takesFocus }) {
  const [left, setLeft] = useState({});
  const gone = left.items === items ? left.ids : new Set();
  const latest = useRef({ open: 0 }).current;
  Object.assign(latest, { items, gone });
  const mark = (ids, isGone) => {
    latest.gone = new Set(isGone ? [...latest.gone, ...ids] : [...latest.gone].filter((id) => !ids.includes(id)));
    setLeft({ items: latest.items, ids: latest.gone });
  };
  const refillIfDone = () => !latest.open && latest.items.every((item) => latest.gone.has(item.id)) && reload();

  async function decide(chosen, labelOf) {
    const undecided = chosen.filter((item) => !labelOf(item)).length;
    if (undecided) notify(`${count(undecided, "sample")} had no such suggestion, and stayed.`);
    const ids = (chosen = chosen.filter(labelOf)).map((item) => item.id);
    if (!ids.length) return;
    mark(ids, true);
    latest.open += 1;
    try {
      await relabel(path, chosen, labelOf, (undone) => (latest.items === items ? mark(undone, false) : reload()));
    } catch (error) {
      mark(ids, false);
      throw error;
    } finally {
      latest.open -= 1;
      refillIfDone();
    }
  }
  const pick = (index) => (chosen) => decide(chosen, (item) => item.choices[index]?.label);
  const accept = (chosen) => decide(chosen, (item) => item.suggested_label);
  const name = async (chosen) => {
    const label = await askLabel(`Label ${count(chosen.length, "sample")}`, names, "Label");
    if (label) await decide(chosen, () => label);
  };
  const remove = async (chosen) => {
    try {
      if (await erase(path, chosen)) mark(chosen.map((item) => item.id), true);
      refillIfDone();
    } catch (error) {
      reload();
      throw error;
    }
  };
  const choice = (item) => ({ label, detail }, index) =>
    button([h("kbd", {}, index + 1), h("span", {}, label), h("small", {}, detail)], () => pick(index)([item]), "choice", { tabindex: -1 });
  const grid = h(Grid, {
    path,
    takesFocus,
    items: items.filter((item) => !gone.has(item.id)),
    kind: "large",
    name: title,
    hint: HINT,
    below: (item) => [item.caption && h("em", {}, item.caption), item.choices.map(choice(item))],
    actions: (chosen) => [button("Accept the suggestions", () => accept(chosen), "primary"), button("Label as", () => name(chosen)), button("Delete", () => remove(chosen), "danger")],
    keys: { enter: accept, 1: pick(0), 2: pick(1), 3: pick(2), l: name, delete: remove, backspace: remove },
  });
  return card([title, " ", items.length > 0 && h("small", {}, note(total - gone.size))], grid, !items.length && whenEmpty);
}

function health(name, insight) {
  const weak = insight.labels.filter((label) => label.needs_samples).sort((a, b) => (a.accuracy ?? 0) - (b.accuracy ?? 0));
  const link = (label) => h("a", { href: addressOf("c", name, "teach", label) }, label);
  const labels = weak.slice(0, MOST_ROWS).map((label) => [link(label.name), label.sample_count, percent(label.accuracy)]);
  const pairs = insight.confusions.slice(0, MOST_ROWS).map((pair) => [link(pair.label), pair.answered, pair.count]);
  return h(
    "div.pair.wide",
    {},
    card("Labels that need samples", labels.length ? table(["Label", "Samples", "Right, roughly"], labels) : h("p", {}, "None.")),
    card("Most confused", pairs.length ? table(["Label", "Taken for", "Times"], pairs) : h("p", {}, "None.")),
  );
}

export default function Review({ name, path }) {
  const { value: labels = [] } = useLoad("labels", (signal) => listAll(`${path}/labels`, signal));
  const loadQueue = async (signal) => {
    const page = await call("GET", `${path}/review`, { query: { limit: SHOWN }, signal });
    const item = (waiting) => ({
      ...waiting,
      id: waiting.sample_id,
      label: null,
      caption: waiting.suggested_label == null && "Like nothing taught",
      choices: waiting.candidates.map(({ label, confidence }) => ({ label, detail: percent(confidence) })),
    });
    return { items: page.items.map(item), total: page.waiting };
  };
  const loadInsight = async (signal) => {
    const ask = (wait) => call("GET", `${path}/insight`, { query: { suspects: SHOWN, wait }, signal });
    const latest = await ask(false);
    const found = latest.up_to_date || latest.suspects.length ? latest : await ask(true);
    const choices = (suspect) => [{ label: suspect.suggested_label, detail: percent(suspect.confidence) }, { label: suspect.label, detail: "keep" }];
    return { ...found, items: found.suspects.map((suspect) => ({ ...suspect, id: suspect.sample_id, choices: choices(suspect) })) };
  };
  // Insight takes seconds on a large classifier, so the queue does not wait for it.
  const [queue, insight] = [useLoad("queue", loadQueue, { every: null }), useLoad("insight", loadInsight, { every: null })];

  const shared = { path, names: labels.map((label) => label.name) };
  const settings = session.may("admin") ? h("a", { href: addressOf("c", name, "settings") }, "Settings") : "Settings";
  const noQueue = empty("Nothing is waiting", h("p", {}, "In ", settings, ", an admin can have it keep the images that it is unsure of. They appear here."));
  const waiting = (number) => `${number.toLocaleString()} waiting, the most useful first`;
  const twin = ({ label_id: id, label, merge_into: other }) => {
    const known = labels.find((own) => own.id === id);
    const join = async () => (await merge(path, known, other)) && insight.reload();
    return known && h("div.card.row.between", { key: id }, h("span", {}, `“${label}” and “${other}” differ only by case.`), button("Merge", join));
  };
  const suspects = { title: "Suspected wrong labels", note: () => "samples that look like another label", whenEmpty: h("p", {}, "Every sample looks like its label.") };
  return h(
    "div.stack",
    {},
    shown(queue, (found) => h(Pile, { ...shared, ...found, title: "Queue", reload: queue.reload, note: waiting, whenEmpty: noQueue, takesFocus: true })),
    shown(insight, (found) => [
      h(Pile, { ...shared, ...suspects, items: found.items, reload: insight.reload, takesFocus: queue.value?.total === 0 }),
      found.twins.map(twin),
      health(name, found),
    ]),
  );
}
