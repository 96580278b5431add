import { call, changeSamples, listAll } from "../api.js";
import { askLabel, button, card, confirmed, count, empty, fill, h, notify, percent, reporting, table } from "../dom.js";
import { selectableGrid } from "../grid.js";
import { thumbnail } from "../thumbnails.js";

const SHOWN = 24;
const KEPT = "nightschool.kept"; // suspects whose label the user has confirmed
const kept = () => JSON.parse(localStorage.getItem(KEPT) ?? "[]");

/** `load` gives {items, note}. An item has a sample_id, a caption and choices: the labels that a key or click gives. */
async function pile({ path, signal }, title, load, whenEmpty) {
  const [note, rest] = [h("small"), h("div")];
  const done = async (chosen) => {
    grid.remove(chosen);
    if (grid.size()) return;
    await refill();
    grid.focusFirst();
  };
  const decide = async (chosen, labelOf) => {
    const undecided = chosen.filter((item) => !labelOf(item)).length;
    if (undecided) notify(`${count(undecided, "sample")} had no such suggestion, and stayed.`);
    chosen = chosen.filter(labelOf);
    if (!chosen.length) return;
    await call("POST", `${path}/review`, { json: { samples: chosen.map((item) => ({ sample_id: item.sample_id, label: labelOf(item) })) } });
    const confirmedIds = chosen.filter((item) => item.label === labelOf(item)).map((item) => item.sample_id);
    localStorage.setItem(KEPT, JSON.stringify([...kept(), ...confirmedIds].slice(-5000)));
    await done(chosen);
  };
  const pick = (index) => (chosen) => decide(chosen, (item) => item.choices[index]?.label);
  const accept = (chosen) => decide(chosen, (item) => item.suggested_label);
  const name = async (chosen) => {
    const known = await listAll(`${path}/labels`, signal);
    const label = await askLabel(`Label ${count(chosen.length, "sample")}`, known.map((own) => own.name), "Label");
    if (label) await decide(chosen, () => label);
  };
  const erase = async (chosen) => {
    if (!(await confirmed(`Delete ${count(chosen.length, "sample")}?`, "This cannot be undone.", "Delete"))) return;
    await changeSamples("DELETE", path, chosen.map((item) => item.sample_id));
    await done(chosen);
  };
  const grid = selectableGrid("large", title, {
    actions: (chosen) => [button("Accept the suggestions", () => accept(chosen), "primary"), button("Label as", () => name(chosen)), button("Delete", () => erase(chosen), "danger")],
    keys: { Enter: accept, 1: pick(0), 2: pick(1), 3: pick(2), l: name, Delete: erase, Backspace: erase },
    hint: "Keys: arrows, Enter to accept, 1 to 3 to choose, L for another label, Space to select, Delete.",
  });
  const choice = (item) => ({ label, detail }, index) =>
    button([h("kbd", {}, index + 1), h("span", {}, label), h("small", {}, detail)], () => pick(index)([item]), "choice");

  async function refill() {
    const found = await load();
    grid.add(found.items, (item) => [thumbnail(path, item.sample_id), item.caption && h("em", {}, item.caption), item.choices.map(choice(item))]);
    fill(note, found.items.length > 0 && found.note);
    fill(rest, !found.items.length && whenEmpty);
  }
  await refill();
  return card([title, " ", note], grid.elements, rest);
}

function health(insight) {
  const weak = insight.labels.filter((label) => label.needs_samples).sort((a, b) => (a.accuracy ?? 0) - (b.accuracy ?? 0));
  const labels = weak.slice(0, 10).map((label) => [label.name, label.sample_count, percent(label.accuracy)]);
  const pairs = insight.confusions.slice(0, 10).map((pair) => [pair.label, pair.answered, pair.count]);
  return h(
    "div.pair.wide",
    {},
    card("Labels that need samples", labels.length ? table(["Label", "Samples", "Estimated accuracy"], labels) : h("p", {}, "None.")),
    card("Most confused", pairs.length ? table(["Label", "Answered as", "Times"], pairs) : h("p", {}, "None.")),
  );
}

export default async function review(context) {
  const { path, signal, reload } = context;
  const queue = async () => {
    const page = await call("GET", `${path}/review`, { query: { limit: SHOWN }, signal });
    const items = page.items.map((item) => ({
      ...item,
      caption: item.suggested_label == null && "Like nothing taught",
      choices: item.candidates.map(({ label, confidence }) => ({ label, detail: percent(confidence) })),
    }));
    return { items, note: "most useful first" };
  };
  const [below, notes] = [h("div"), h("div.stack")];
  const twin = ({ label_id: id, label, merge_into: name }) => {
    const merge = async () => {
      if (!(await confirmed("Merge the labels?", `The samples of “${label}” will join “${name}”. This cannot be undone.`, "Merge"))) return;
      await call("PATCH", `${path}/labels/${id}`, { json: { name } });
      await reload();
    };
    return h("div.card.row.between", {}, h("span", {}, `“${label}” and “${name}” differ only by case.`), button("Merge", merge));
  };
  const suspects = async () => {
    const insight = await call("GET", `${path}/insight`, { query: { suspects: SHOWN + kept().length }, signal });
    fill(notes, insight.twins.map(twin), health(insight));
    const settled = new Set(kept());
    const items = insight.suspects.filter((item) => !settled.has(item.sample_id)).slice(0, SHOWN).map((item) => ({
      ...item,
      choices: [{ label: item.suggested_label, detail: percent(item.confidence) }, { label: item.label, detail: "keep" }],
    }));
    return { items, note: "samples that look like another label" };
  };
  const noQueue = empty("Nothing is waiting", h("p", {}, "Add ", h("code", {}, "?capture=true"), " to your predictions, and the most useful images to label appear here."));
  // Insight takes seconds on a large classifier, so the queue does not wait for it.
  fill(below, card("Suspected wrong labels", h("progress", { "aria-label": "Looking" })));
  reporting(async () => fill(below, await pile(context, "Suspected wrong labels", suspects, h("p", {}, "Every sample looks like its label."))))();
  return h("div.stack", {}, await pile(context, "Queue", queue, noQueue), below, notes);
}
