// Changing samples. Each request says what the user saw, so the server never changes anything else.

import { call } from "./api.js";
import { confirmed } from "./dialogs.js";
import { count, notify } from "./dom.js";
import { change } from "./state.js";

const IDS_AT_ONCE = 200; // in a URL that any proxy accepts

function* parts(items) {
  for (let start = 0; start < items.length; start += IDS_AT_ONCE) yield items.slice(start, start + IDS_AT_ONCE);
}

/** Resolves to the decisions that were carried out. */
async function decide(path, decisions) {
  const skipped = new Set();
  await change(async () => {
    for (const samples of parts(decisions)) {
      const reply = await call("POST", `${path}/review`, { json: { samples, skip_changed: true } });
      for (const id of reply.skipped) skipped.add(id);
    }
  });
  if (skipped.size) notify(`Passed over ${count(skipped.size, "sample")} that someone had changed or deleted meanwhile.`, { kind: "error" });
  return decisions.filter((decision) => !skipped.has(decision.sample_id));
}

/** Give each sample, which has an `id` and the `label` that was shown, `labelOf(sample)`. Its own label means "keep". */
export async function relabel(path, samples, labelOf, whenUndone) {
  const decision = (sample) => ({ sample_id: sample.id, label: labelOf(sample), expected_label: sample.label, keep: labelOf(sample) === sample.label || null });
  const done = await decide(path, samples.map(decision));
  if (!done.length) return;
  const undo = async () => {
    const reverse = (made) => ({ ...made, label: made.expected_label, expected_label: made.label, keep: made.keep && false });
    const undone = await decide(path, done.map(reverse));
    whenUndone?.(undone.map((made) => made.sample_id));
  };
  const labels = new Set(done.map((made) => made.label));
  const verb = done.every((made) => made.keep) ? "Kept" : "Labelled";
  notify(`${verb} ${count(done.length, "sample")}${labels.size === 1 ? ` as “${done[0].label}”` : ""}.`, { undo });
}

function changeEach(method, path, samples, { json, query } = {}) {
  return change(async () => {
    for (const [label, alike] of Map.groupBy(samples, (sample) => sample.label)) {
      for (const some of parts(alike)) {
        const seen = { id: some.map((sample) => sample.id), label, labelled: label !== null, expected_count: some.length };
        await call(method, `${path}/samples`, { query: { ...seen, ...query }, json });
      }
    }
  });
}

export async function moveToSplit(path, samples, split) {
  const move = (target) => changeEach("PATCH", path, samples, { json: { split: target } });
  await move(split);
  const undo = () => move(split === "test" ? "train" : "test");
  notify(`${count(samples.length, "sample")} now used for ${split === "test" ? "testing" : "teaching"}.`, { undo });
}

/** Resolves to whether they were deleted. */
export async function erase(path, samples) {
  if (!(await confirmed(`Delete ${count(samples.length, "sample")}?`, "This cannot be undone.", "Delete"))) return false;
  await changeEach("DELETE", path, samples);
  return true;
}

export async function forget(path, samples) {
  const consequence = "They are deleted, and so is every version that a night has made. A night then learns again from the rest. This cannot be undone.";
  if (!(await confirmed(`Forget ${count(samples.length, "sample")}?`, consequence, "Forget"))) return;
  await changeEach("DELETE", path, samples, { query: { forget: true } });
  notify("They are deleted. The Nights page shows when the network has forgotten them.");
}
