import { call, changeSamples, listAll } from "../api.js";
import { askLabel, button, confirmed, count, empty, fill, form, h, notify, pause, reporting } from "../dom.js";
import { selectableGrid } from "../grid.js";
import { chooser, openWebcam, takeDropsAndPastes } from "../inputs.js";
import { thumbnail } from "../thumbnails.js";
import { upload, withLabels } from "../uploads.js";

const PAGE = 120;
const MOST_LABELS_SHOWN = 200;
const FRAME_MILLISECONDS = 300;

export default async function teach({ name, path, signal }) {
  const [list, heading, camera, samples, advice] = [h("div.labels"), h("div.row.between"), h("div.camera"), h("div.stack"), h("p.advice")];
  const search = h("input", { name: "label", "aria-label": "Find or add a label", placeholder: "Find or add a label", autocomplete: "off", oninput: showList });
  const drafts = new Set(); // labels that have no sample yet, and so exist only here
  let [labels, current, webcam] = [[], null, null];
  const names = () => labels.map((label) => label.name);

  async function refresh({ withGrid = true } = {}) {
    labels = await listAll(`${path}/labels`, signal);
    for (const known of names()) drafts.delete(known);
    labels.push(...[...drafts].map((draft) => ({ name: draft, sample_count: 0 })));
    labels.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
    if (!names().includes(current)) [current, withGrid] = [names()[0], true];
    const taught = labels.filter((label) => label.sample_count).length;
    const next = [h("span", {}, "It can answer now. "), h("a", { href: `#/c/${name}/try` }, "Try it")];
    fill(advice, taught > 1 ? next : taught === 1 && "Now add a second label, to tell the two apart.");
    showList();
    showHeading();
    if (withGrid) showSamples();
  }

  function showList() {
    const wanted = search.value.trim().toLowerCase();
    const found = labels.filter((label) => label.name.toLowerCase().includes(wanted));
    const entry = ({ name: own, sample_count: size }) =>
      h("button", { "aria-current": own === current && "true", onclick: () => choose(own) }, h("span", {}, own), h("small", {}, size.toLocaleString()));
    const hadFocus = list.contains(document.activeElement);
    const more = found.length - MOST_LABELS_SHOWN;
    fill(list, found.slice(0, MOST_LABELS_SHOWN).map(entry), more > 0 && h("small", {}, `${more} more. Type to find one.`));
    if (hadFocus) list.querySelector("[aria-current]")?.focus();
  }

  function choose(label) {
    current = label;
    showList();
    showHeading();
    showSamples();
  }

  function add({ label }, element) {
    if (!(label = label.normalize().trim())) return search.focus();
    element.reset();
    drafts.add((current = label));
    return refresh();
  }

  function showHeading() {
    const label = labels.find((own) => own.name === current);
    const tools = label && h("div.row", {}, button("Rename or merge", () => rename(label), "quiet"), button("Delete label", () => remove(label), "quiet"));
    fill(heading, label && h("h2", {}, label.name, " ", h("small", {}, count(label.sample_count, "sample"))), tools);
  }

  async function rename(label) {
    const wanted = await askLabel("Rename, or merge into another label", names(), "Rename", label.name);
    if (!wanted || wanted === label.name) return;
    const consequence = `The samples of “${label.name}” will join “${wanted}”. This cannot be undone.`;
    if (names().includes(wanted) && !(await confirmed("Merge the labels?", consequence, "Merge"))) return;
    if (label.id) await call("PATCH", `${path}/labels/${label.id}`, { json: { name: wanted } });
    drafts.delete(label.name);
    drafts.add((current = wanted));
    await refresh();
  }

  async function remove(label) {
    const consequence = `“${label.name}” and its ${count(label.sample_count, "sample")} will be deleted. This cannot be undone.`;
    if (label.id && !(await confirmed("Delete the label?", consequence, "Delete"))) return;
    if (label.id) await call("DELETE", `${path}/labels/${label.id}`);
    drafts.delete(label.name);
    await refresh();
  }

  function showSamples() {
    if (current == null) return fill(samples, empty("Start with a label", h("p", {}, "Name one of the things to tell apart, then add pictures of it. Or drop a folder that has a folder for each label.")));
    const label = current;
    const change = async (chosen, method, json) => {
      await changeSamples(method, path, chosen.map((sample) => sample.id), json);
      grid.remove(chosen);
      await refresh({ withGrid: false });
    };
    const move = async (chosen) => {
      const target = await askLabel(`Move ${count(chosen.length, "sample")}`, names(), "Move");
      if (target && target !== label) await change(chosen, "PATCH", { label: target });
    };
    const erase = async (chosen) =>
      (await confirmed(`Delete ${count(chosen.length, "sample")}?`, "This cannot be undone.", "Delete")) && change(chosen, "DELETE");
    const grid = selectableGrid("small", "Samples", {
      actions: (chosen) => [button("Move", () => move(chosen)), button("Delete", () => erase(chosen), "danger")],
      keys: { m: move, Delete: erase, Backspace: erase },
      hint: "Click to select, with Shift for a range. Keys: arrows, Space, M to move, Delete.",
    });
    const end = h("div.sentinel");
    let cursor;
    const loadMore = async (entries) => {
      if (!entries.at(-1).isIntersecting) return;
      watcher.unobserve(end);
      const page = await call("GET", `${path}/samples`, { query: { label, limit: PAGE, cursor }, signal });
      grid.add(page.items, (sample) => Object.assign(thumbnail(path, sample.id), { title: sample.external_id ?? `Sample ${sample.id}` }));
      if ((cursor = page.next)) watcher.observe(end);
    };
    const watcher = new IntersectionObserver(reporting(loadMore), { rootMargin: "600px" });
    watcher.observe(end);
    fill(samples, grid.elements, end);
  }

  async function take(found) {
    const items = await withLabels(found, () => current ?? askLabel("What do these images show?", names(), "Teach"));
    if (!items.length) return;
    await upload(path, items);
    if (!signal.aborted) await refresh();
  }

  async function toggleWebcam() {
    if (webcam) {
      webcam.close();
      webcam = null;
      return fill(camera);
    }
    webcam = await openWebcam(signal);
    let isHeld = false;
    const record = async () => {
      if (current == null) return notify("Add a label first.", "error");
      if (isHeld) return;
      isHeld = true;
      do {
        await Promise.all([call("POST", `${path}/samples`, { query: { label: current }, body: await webcam.frame() }), pause(FRAME_MILLISECONDS)]);
        await refresh({ withGrid: false });
      } while (isHeld && webcam);
      showSamples();
    };
    const release = () => (isHeld = false);
    const onkeydown = (event) => !event.repeat && [" ", "Enter"].includes(event.key) && record();
    const events = { onpointerdown: record, onkeydown, onpointerup: release, onpointerleave: release, onkeyup: release, onblur: release };
    fill(camera, webcam.video, h("button.primary.hold", events, "Hold to record"), h("small", {}, "Turn and move the object as you record."));
  }

  takeDropsAndPastes(take, signal);
  await refresh();
  search.autofocus = !labels.length;
  const ways = [chooser("Choose images", take, { multiple: true }), chooser("Choose a folder", take, { webkitdirectory: true }), button("Webcam", toggleWebcam)];
  return h(
    "div.workbench",
    {},
    h("aside.card.stack", {}, form("form.row.tight", add, search, h("button.primary", {}, "Add")), list, advice),
    h("section.card.stack", {}, heading, h("div.dropzone", {}, h("p", {}, "Drop or paste images here, or label folders."), h("div.row", {}, ways), camera), samples),
  );
}
