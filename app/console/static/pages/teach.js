// Adding images to labels, and looking after both. The address names the label, so it is always the heading's.

import { listAll, session } from "../api.js";
import { askLabel } from "../dialogs.js";
import { button, count, empty, h, shown } from "../dom.js";
import { Grid } from "../grid.js";
import { chooser, useDropsAndPastes, Webcam } from "../inputs.js";
import { erase, forget, moveToSplit, relabel } from "../samples.js";
import { arePlainImages, itemsOf } from "../sources.js";
import { addressOf, change, go, pause, useLoad } from "../state.js";
import { teachOne, upload } from "../uploads.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { LabelHeading, LabelList } from "./labels.js";

const PAGE = 120;
const FRAME_MILLISECONDS = 300;
const memories = new Map(); // by classifier: the label last shown, and the drafts, which have no sample yet

function Samples({ path, label, split, names }) {
  const [most, setMost] = useState(PAGE);
  const loaded = useLoad("samples", (signal) => listAll(`${path}/samples`, signal, { label: label.name, split }, most));
  const total = split === "test" ? label.test_count : label.sample_count - label.test_count;
  const move = async (chosen) => {
    const target = await askLabel(`Move ${count(chosen.length, "sample")}`, names, "Move");
    if (target && target !== label.name) await relabel(path, chosen, () => target);
  };
  const remove = (chosen) => erase(path, chosen);
  const actions = (chosen) => [
    button("Move", () => move(chosen)),
    button(split === "test" ? "Use for teaching" : "Use for testing", () => moveToSplit(path, chosen, split === "test" ? "train" : "test")),
    button("Delete", () => remove(chosen), "danger"),
    session.may("admin") && button("Forget", () => forget(path, chosen), "danger"),
  ];
  const showMore = () => {
    setMost(most + 2 * PAGE);
    queueMicrotask(loaded.reload);
  };
  const hint = "Click to select, with Shift for a range. Keys: arrows, Space, O to open, M to move, Delete.";
  return shown(loaded, (items) => [
    h(Grid, { path, items, kind: "small", name: "Samples", actions, hint, keys: { m: move, delete: remove, backspace: remove } }),
    items.length === most && total > most && button(`Show more of the ${total.toLocaleString()}`, showMore),
  ]);
}

function Recorder({ path, label, split }) {
  const [camera, setCamera] = useState();
  const hold = useRef();
  const record = async () => {
    if (hold.current) return;
    const [own, target] = [(hold.current = {}), { ...label }];
    do {
      const photo = await camera.photo();
      await Promise.all([change(() => teachOne(path, photo, target, { split })), pause(FRAME_MILLISECONDS)]);
    } while (hold.current === own);
  };
  const release = () => (hold.current = null);
  useLayoutEffect(() => release, [label.name, split]);
  const onkeydown = (event) => !event.repeat && [" ", "Enter"].includes(event.key) && record();
  const events = { onpointerdown: record, onkeydown, onpointerup: release, onpointerleave: release, onkeyup: release, onblur: release };
  const controls = camera && [h("button.primary.hold", events, "Hold to record"), h("small", {}, "Turn and move the object as you record.")];
  return h("div.camera", {}, h(Webcam, { whenOn: (photo) => setCamera({ photo }) }), controls);
}

function adviceOf(name, labels) {
  const taught = labels.filter((label) => label.sample_count > label.test_count);
  const tryIt = h("a", { href: addressOf("c", name, "try") }, "Try it");
  if (taught.length > 1) return ["It can answer now. ", tryIt];
  return taught.length === 1 && ["Add a second label, to tell the two apart. With only one, it takes these for good parts and looks for defects. ", tryIt];
}

export default function Teach({ name, path, details: [current, view] }) {
  if (!memories.has(name)) memories.set(name, { drafts: new Set() });
  const memory = memories.get(name);
  const mayCurate = session.may("curate");
  const loaded = useLoad("labels", (signal) => (mayCurate ? listAll(`${path}/labels`, signal) : []));
  const [hasWebcam, setWebcam] = useState(false);
  const stored = (loaded.value ?? []).filter((label) => label.id !== memory.deletedId); // until it is loaded again
  const split = view === "test" ? "test" : "train";
  const address = (label, own = split) => addressOf("c", name, "teach", label, ...(own === "test" ? [own] : []));

  for (const label of stored) memory.drafts.delete(label.name);
  const drafts = [...new Set([...memory.drafts, current])].filter((draft) => draft && !stored.some((label) => label.name === draft));
  const labels = [...stored, ...drafts.map((draft) => ({ name: draft, sample_count: 0, test_count: 0 }))];
  labels.sort(({ name: a }, { name: b }) => a.localeCompare(b, undefined, { numeric: true }));
  const [names, label] = [labels.map((own) => own.name), labels.find((own) => own.name === current)];

  useLayoutEffect(() => {
    // Someone has renamed the label on screen, or none is chosen yet.
    const renamed = !label?.id && memory.last?.name === current ? stored.find((own) => own.id === memory.last?.id) : undefined;
    const wanted = renamed?.name ?? (!current && (memory.last?.name ?? names[0]));
    if (label && !renamed && loaded.value) memory.last = label;
    if (wanted) go(address(wanted), { replace: true });
  });

  async function take(found) {
    let items;
    if (arePlainImages(found)) {
      const target = current ?? (await askLabel("What do these images show?", names, "Teach"));
      items = target ? found.map(({ file }) => ({ name: file.name, label: target, read: async () => file })) : [];
    } else {
      items = await itemsOf(found);
    }
    if (items.length) upload(path, items.map((item) => (split === "test" ? { ...item, fields: { ...item.fields, split } } : item)), stored);
  }
  useDropsAndPastes(take);

  const choose = (chosen) => {
    if (!names.includes(chosen)) memory.drafts.add(chosen);
    go(address(chosen));
  };
  const leave = ({ name: left, id }, next) => {
    memory.drafts.delete(left);
    if (!next) memory.deletedId = id;
    if (next && !next.id) memory.drafts.add(next.name);
    const following = next?.name ?? names.find((own) => own !== left);
    if (memory.last?.name !== left) return; // the user has chosen another label meanwhile
    memory.last = following ? { name: following } : null;
    if (location.hash === address(left)) go(following ? address(following) : addressOf("c", name, "teach"), { replace: true });
  };
  const tab = (own, text, size) => h("a", { href: address(current, own), "aria-current": own === split || undefined }, mayCurate ? `${text} (${size})` : text);
  const ways = [
    chooser("Choose images", take, { multiple: true }),
    chooser("Choose a folder", take, { webkitdirectory: true }),
    label && button("Webcam", () => setWebcam(!hasWebcam)),
  ];
  const invitation = split === "test" ? "Drop test images here. It never learns from them, so take them on another day." : "Drop or paste images here. Label folders, zips and other tools’ exports work too.";
  const start = empty("Start with a label", h("p", {}, "Name one of the things to tell apart, then add pictures of it. Or drop a folder that has a folder for each label."));
  return shown(loaded, () =>
    h(
      "div.workbench",
      {},
      h("aside.card.stack", {}, h(LabelList, { labels, current, choose, hasCounts: mayCurate }), h("p.advice", {}, adviceOf(name, stored))),
      h(
        "section.card.stack",
        {},
        label && h(LabelHeading, { path, label, names, leave }),
        label && h("nav.switch", { "aria-label": "Use" }, tab("train", "For teaching", label.sample_count - label.test_count), tab("test", "For testing", label.test_count)),
        h("div.dropzone", {}, h("p", {}, invitation), h("div.row", {}, ways), label && hasWebcam && h(Recorder, { path, label, split })),
        label ? mayCurate && h(Samples, { key: address(current), path, label, split, names }) : start,
      ),
    ),
  );
}
