// A classifier's settings. Only what the user has touched is sent, so a colleague's other changes stay.

import { call, listAll } from "../api.js";
import { boxStyle } from "../charts.js";
import { confirmed } from "../dialogs.js";
import { button, card, count, field, form, h, notify, percent, shown } from "../dom.js";
import { thumbnail } from "../pictures.js";
import { addressOf, change, go, useLoad } from "../state.js";
import { useRef, useState } from "../vendor/hooks.js";

const WHOLE = [0, 0, 1, 1];
const EDGES = ["Left", "Top", "Right", "Bottom"];
const LEAST_SIDE = 0.01; // of a crop, as the server allows
const PICTURE_SIZE = 800;

/** The stored settings, with the user's unsaved ones laid over them. */
function useEdits(path, classifier) {
  const [edits, setEdits] = useState({});
  const [saved, setSaved] = useState({});
  const save = async () => {
    const reply = await change(() => call("PATCH", path, { json: edits }));
    setSaved({ over: classifier, reply });
    setEdits((now) => Object.fromEntries(Object.entries(now).filter(([name, value]) => edits[name] !== value)));
  };
  const values = { ...(saved.over === classifier ? saved.reply : classifier), ...edits };
  return { values, save, isEdited: Object.keys(edits).length > 0, edit: (name, value) => setEdits((now) => ({ ...now, [name]: value })) };
}

function Choices({ name, path, classifier, labels }) {
  const { values, save, edit } = useEdits(path, classifier);
  const choice = (setting, options) => {
    const all = options.some(([value]) => value === values[setting]) ? options : [...options, [values[setting], String(values[setting])]];
    const onchange = (event) => edit(setting, all[event.target.value][0]);
    return h("select", { value: all.findIndex(([value]) => value === values[setting]), onchange }, all.map(([, text], value) => h("option", { value }, text)));
  };
  const slider = h("input", { type: "range", min: 0, max: 1, step: 0.01, value: values.strictness, oninput: (event) => edit("strictness", Number(event.target.value)) });
  const goal = h("a", { href: addressOf("c", name, "test") }, "set it from a goal");
  const captures = [[null, "None"], [0, "Unknown ones"], ...[0.6, 0.8, 0.95].map((bar) => [bar, `Those too where it is under ${percent(bar)} sure`]), [1, "Nearly all"]];
  const submit = async () => {
    await save();
    notify("The settings are saved.");
  };
  return form(
    "form.card.stack",
    submit,
    h("h2", {}, "Settings"),
    field(`Strictness: ${values.strictness}`, slider, ["Further right, it answers “unknown” more readily. You can also ", goal, "."]),
    field("A better version", choice("promote", [["auto", "Takes over by itself"], ["manual", "Waits for approval"]])),
    field("A version that is worse on the test photos", choice("test_veto", [[false, "Is only reported"], [true, "Never takes over"]])),
    classifier.keep_images && field("Images to keep for review", choice("capture_below", captures), "Of those that your program asks about."),
    field("The label of good parts", choice("normal_label", [[null, "None"], ...labels.map((label) => [label.name, label.name])]), "An image with a spot unlike any of theirs never gets it."),
    h("small", {}, `It started from the network ${classifier.backbone}. Images are ${classifier.keep_images ? "kept" : "erased once learnt"}.`),
    h("button.primary", {}, "Save"),
  );
}

function Crop({ path, classifier, sample }) {
  const { values, save, edit, isEdited } = useEdits(path, classifier);
  const box = values.crop ?? WHOLE;
  const start = useRef();
  const pointOf = ({ clientX, clientY, currentTarget }) => {
    const { left, top, width, height } = currentTarget.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height].map((share) => Math.round(100 * Math.max(0, Math.min(1, share))) / 100);
  };
  const drawing = {
    onpointerdown(event) {
      start.current = pointOf(event);
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (!start.current) return;
      const [[x, y], [otherX, otherY]] = [start.current, pointOf(event)];
      edit("crop", [Math.min(x, otherX), Math.min(y, otherY), Math.max(x, otherX), Math.max(y, otherY)]);
    },
    onlostpointercapture: () => (start.current = null),
  };
  const edge = (name, index) => {
    const onchange = (event) => edit("crop", box.with(index, event.target.value / 100));
    return field(`${name}, %`, h("input", { key: box[index], type: "number", min: 0, max: 100, step: "any", required: true, defaultValue: Math.round(1000 * box[index]) / 10, onchange }));
  };
  async function submit() {
    if (Math.min(box[2] - box[0], box[3] - box[1]) < LEAST_SIDE) throw new Error("Draw a larger box.");
    if (!(await confirmed("Change what it looks at?", "A night starts, and learns again from all its photos. Until that ends, it answers as before.", "Start the night"))) return;
    await save();
    notify("The night has started. The box applies once its version is in use.");
  }
  return form(
    "form.card.stack",
    submit,
    h("h2", {}, "What it looks at"),
    h("small", {}, "If a fixed camera sees more than what matters, drag a box around that."),
    h("div.stage.crop", drawing, thumbnail(path, sample.id, PICTURE_SIZE), h("div.box", { style: boxStyle(box) })),
    h("div.fields.four", {}, EDGES.map(edge)),
    h("div.row", {}, h("button.primary", { disabled: !isEdited }, "Use this box"), button("The whole image", () => edit("crop", WHOLE), "quiet")),
  );
}

export default function Settings({ name, path }) {
  const load = (signal) => Promise.all([call("GET", path, { signal }), listAll(`${path}/labels`, signal), listAll(`${path}/samples`, signal, {}, 1)]);
  return shown(useLoad("settings", load), ([classifier, labels, [sample]]) => {
    const remove = async () => {
      const consequence = `Its ${count(classifier.sample_count, "sample")} and all its versions will be deleted. This cannot be undone.`;
      if (!(await confirmed(`Delete ${name}?`, consequence, "Delete"))) return;
      await change(() => call("DELETE", path, { query: { expected_count: classifier.sample_count } }));
      go("#/");
    };
    const deletion = card(null, h("div.row.between", {}, h("span", {}, "Delete it with everything taught."), button("Delete classifier", remove, "danger")));
    const crop = sample?.has_image && h(Crop, { path, classifier, sample });
    return h("div.pair.wide.top", {}, h(Choices, { name, path, classifier, labels }), h("div.stack", {}, crop, deletion));
  });
}
