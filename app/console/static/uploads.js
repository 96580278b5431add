// Teaching files. It goes on when the page changes, so its progress is shown among the notices.

import { call } from "./api.js";
import { button, count, h } from "./dom.js";
import { change, shared } from "./state.js";

const IN_FLIGHT = 3;
const MOST_LISTED = 200;
const CLOSE_MILLISECONDS = 4000;
const ABOUT_THE_IMAGE = [413, 415, 422]; // any other failure would meet the next image too

export const uploads = shared([]);
const redraw = () => uploads.set([...uploads.get()]);
addEventListener("beforeunload", (event) => uploads.get().some((own) => own.waiting.length) && event.preventDefault());

/** After a label was renamed or merged here, what is still to be sent follows it. */
export function followLabel(path, name, label) {
  for (const { targets } of uploads.get().filter((own) => own.path === path)) {
    for (const target of targets.filter((own) => own.name === name)) Object.assign(target, { name: label.name, id: label.id });
  }
}

/** An item has a `name`, a `label`, `fields` and `read()`. `known` lists the labels that were on screen, with their ids. */
export function upload(path, items, known) {
  const ids = new Map(known.map((label) => [label.name, label.id]));
  const targets = new Map(items.map(({ label }) => [label, { name: label, id: ids.get(label) }]));
  const waiting = items.map((item) => ({ ...item, target: targets.get(item.label) }));
  const job = { path, waiting, targets: [...targets.values()], total: items.length, taught: 0, known: 0, failures: [], stopped: null };
  uploads.set([...uploads.get(), job]);
  return run(job);
}

/** A label is named by its id as soon as it has one, so that a colleague who renames it does not split it. */
export async function teachOne(path, body, target, { metadata, ...fields } = {}) {
  const label = target.id ? { label_id: target.id } : { label: target.name };
  const query = { ...label, ...fields, metadata: metadata && JSON.stringify(metadata), create: false };
  const [sample] = (await call("POST", `${path}/samples`, { query, body: new Blob([body]) })).samples;
  Object.assign(target, { name: sample.label, id: sample.label_id });
  return sample;
}

async function send(job, item) {
  const fail = (reason) => job.failures.push({ name: item.name, reason });
  let body;
  try {
    body = await (await item.read()).arrayBuffer();
  } catch (error) {
    return fail(`It cannot be read. ${error.message}`);
  }
  try {
    job[(await teachOne(job.path, body, item.target, item.fields)).duplicate ? "known" : "taught"] += 1;
  } catch (error) {
    const [other] = error.problem?.conflicts ?? [];
    if (other) return fail(`It is already there, for ${other.split === "test" ? "testing" : "teaching"} “${other.label}”.`);
    if (ABOUT_THE_IMAGE.includes(error.status)) return fail(error.message.replace("The body", "It"));
    const isLabelGone = Boolean(error.problem?.label_id);
    if (isLabelGone) item.target.id = undefined;
    job.stopped = isLabelGone ? `“${item.target.name}” has been deleted or merged. If you go on, it is made again.` : error.message;
    job.waiting.unshift(item);
  }
}

async function run(job) {
  Object.assign(job, { stopped: null, isRunning: true });
  while (job.waiting.length && job.stopped === null) {
    redraw();
    await change(() => job.stopped === null && Promise.all(job.waiting.splice(0, IN_FLIGHT).map((item) => send(job, item))));
  }
  job.isRunning = false;
  redraw();
  if (!job.waiting.length && !job.failures.length) setTimeout(() => close(job), CLOSE_MILLISECONDS);
}

const close = (job) => uploads.set(uploads.get().filter((other) => other !== job));

export function Upload({ job }) {
  const { taught, known, failures, waiting, total, isRunning } = job;
  const done = taught + known + failures.length;
  const tally = [`Taught ${count(taught, "image")}`, known && `${known} known`, failures.length && `${failures.length} failed`];
  const status = isRunning ? `Teaching ${Math.min(total, done + 1)} of ${total}` : tally.filter(Boolean).join(", ");
  const isLeft = !isRunning && waiting.length > 0;
  const labels = [...new Set(isLeft ? waiting.map((item) => item.target.name) : [])];
  const buttons = isRunning
    ? [button("Stop", () => (job.stopped ??= ""), "quiet")]
    : [isLeft && button("Go on", () => void run(job), "primary"), button("Close", () => close(job), "quiet")];
  const failure = ({ name, reason }) => h("li", {}, h("b", {}, name), " ", reason);
  return h(
    "div.notice.upload",
    {},
    h("div.row.between", {}, h("strong", {}, status), h("div.row", {}, buttons)),
    isRunning && h("progress", { max: total, value: done, "aria-label": "Upload" }),
    isLeft && h("p", {}, `Left out: ${count(waiting.length, "image")} of ${labels.length > 3 ? count(labels.length, "label") : labels.join(", ")}, from ${waiting[0].name} on. `, job.stopped),
    h("ul", {}, failures.slice(0, MOST_LISTED).map(failure)),
  );
}
