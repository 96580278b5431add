// Asking about one image. An answer is loaded for its photo alone, so no button can outlast that photo.

import { call, listAll, session } from "../api.js";
import { heatMap } from "../charts.js";
import { askLabel } from "../dialogs.js";
import { button, card, copyable, empty, h, notify, part, percent, shown } from "../dom.js";
import { chooser, useDropsAndPastes, Webcam } from "../inputs.js";
import { Photo, samplePicture } from "../pictures.js";
import { relabel } from "../samples.js";
import { addressOf, change, useLoad } from "../state.js";
import { teachOne } from "../uploads.js";
import { useState } from "../vendor/hooks.js";

const FRAME_MILLISECONDS = 1; // as often as loading allows
const CLOSE_CALL = 0.2; // between the chance that it was taught, and the strictness
const DEFAULT_STRICTNESS = 0.5; // for keys that may not read the classifier's

function snippets(name) {
  const server = new URL(".", location).href;
  const curl = `curl -H "Authorization: Bearer $NIGHTSCHOOL_KEY" \\\n  -F image=@photo.jpg \\\n  '${server.replaceAll("'", "%27")}v1/classifiers/${name}/predict'`;
  const python = `from nightschool import Client  # it reads NIGHTSCHOOL_KEY

client = Client(${JSON.stringify(server)})
answer = client.classifier(${JSON.stringify(name)}).predict("photo.jpg")
print(answer.label, answer.confidence)`;
  return h("details.card", {}, h("summary", {}, "Call it from your code"), h("div.pair.wide", {}, copyable("curl", curl), copyable("Python", python)));
}

/** Resolves once the image has this label. Undoing it puts back whatever was there. */
async function correct(path, file, label, whenUndone) {
  let sample;
  try {
    sample = await change(() => teachOne(path, file, { name: label }));
  } catch (error) {
    const [other] = error.problem?.conflicts ?? [];
    if (!other) throw error;
    if (!session.may("curate")) throw new Error(`It is already taught as “${other.label}”, and your key may not change that.`);
    return relabel(path, [{ id: other.sample_id, label: other.label }], () => label, whenUndone);
  }
  const undo = async () => {
    const seen = { id: sample.id, label, expected_count: 1 };
    await change(() => call(sample.is_new ? "DELETE" : "PATCH", `${path}/samples`, { query: seen, json: sample.is_new ? undefined : { label: null } }));
    whenUndone();
  };
  notify(`Taught as “${label}”.`, { undo: session.may("curate") && !sample.duplicate && undo });
}

function verdict({ label, confidence, novelty, candidates: [first] }, strictness) {
  if (Math.abs(1 - novelty - strictness) < CLOSE_CALL) {
    return label == null ? `A close call: it may well be ${first.label}.` : "A close call: it may be something that it was not taught.";
  }
  return label == null ? "It looks like nothing taught, or has a defect. The closest labels:" : `${percent(confidence)} confident`;
}

/** With `whenCorrected`, the answer can be corrected. */
function answerOf({ path, file, known, whenCorrected }, { predictions: [answer], version }) {
  const teach = async (label) => {
    if (!label) return;
    await correct(path, file, label, whenCorrected);
    whenCorrected();
  };
  const bar = ({ label, confidence }) => {
    const offer = whenCorrected && button("It’s this", () => teach(label), "quiet", { "aria-label": `Teach as ${label}` });
    return h("li", { key: label }, h("span", {}, label), h("progress", { value: confidence, "aria-label": label }), h("b", {}, percent(confidence)), offer);
  };
  const names = (known?.labels ?? answer.candidates.map(({ label }) => ({ name: label }))).map((label) => label.name);
  const other = async () => teach(await askLabel("What does it show?", names, "Teach"));
  const strictness = known?.labels.find((label) => label.name === answer.candidates[0].label)?.strictness ?? known?.classifier.strictness ?? DEFAULT_STRICTNESS;
  const neighbors = answer.neighbors.map(({ sample_id: id, label }) => samplePicture(path, id, label));
  return [
    h(`h2.answer.${answer.label == null ? "unknown" : "known"}`, { "aria-live": file ? "polite" : "off" }, answer.label ?? "Unknown"),
    h("small", {}, verdict(answer, strictness), ` · version ${version}`),
    h("ul.bars", {}, answer.candidates.map(bar)),
    whenCorrected && h("div.row", {}, button("It’s something else", other)),
    session.may("curate") && part("Nearest samples", h("div.neighbors", {}, neighbors)),
  ];
}

/** `file` is a still photo, and `camera` takes them. A live answer changes under the pointer, so it cannot be corrected. */
function Trial({ name, path, file, camera, known, hasHeat, stage }) {
  const predict = async (signal) => {
    const image = file ?? (await camera?.photo());
    // Trials stay out of the log, where they would look like drift.
    return image ? call("POST", `${path}/predict`, { body: new Blob([image]), query: { record: false, explain: Boolean(file) }, signal }) : null;
  };
  const reply = useLoad(file ?? camera ?? "none", predict, { every: camera ? FRAME_MILLISECONDS : null });
  const whenCorrected = file && session.may("teach") && reply.reload;
  const heat = hasHeat && reply.value?.predictions[0].heatmap;
  const waiting = empty("Show it an image", h("p", {}, "The answer appears here. Nothing is stored unless you correct it."));
  let content = shown(reply, (value) => (value ? answerOf({ path, file, known, whenCorrected }, value) : waiting));
  if (reply.error?.status === 409) content = empty("No answer", h("a", { href: addressOf("c", name, "teach") }, "Teach it a few images first"));
  else if (reply.error?.status === 415) content = empty("No answer", h("p", { role: "alert" }, reply.error.message.replace("The body", file.name)));
  const photo = file && h("div.stage", {}, h(Photo, { key: file, file }), heat && heatMap(heat, reply.value.crop));
  return h("div.pair.wide", {}, card(null, stage(photo)), h("section.card.stack", { key: file ?? camera, "aria-label": "Answer" }, content));
}

export default function Try({ name, path }) {
  const [{ file, isLive, camera }, setSource] = useState({});
  const [heatChoice, setHeatChoice] = useState();
  const { value: known } = useLoad("known", async (signal) => {
    if (!session.may("curate")) return null;
    const [classifier, labels] = await Promise.all([call("GET", path, { signal }), listAll(`${path}/labels`, signal)]);
    return { classifier, labels };
  });
  const take = ([first]) => setSource({ file: first.file });
  useDropsAndPastes(take);

  const inspects = Boolean(known && (known.classifier.normal_label || known.labels.length === 1));
  const hasHeat = heatChoice ?? inspects;
  const toggle = async () => setSource(camera ? { file: await camera.photo() } : { isLive: !isLive });
  const tick = h("input", { type: "checkbox", checked: hasHeat, onchange: (event) => setHeatChoice(event.target.checked) });
  const stage = (photo) =>
    h(
      "div.dropzone.tall",
      {},
      photo,
      isLive && h(Webcam, { whenOn: (takePhoto) => setSource({ isLive, camera: { photo: takePhoto } }) }),
      file ? h("label.row", {}, tick, inspects ? "Show where it differs from good parts" : "Show what it looked at") : h("p", {}, "Drop or paste an image here."),
      h("div.row", {}, chooser("Choose an image", take), button(camera ? "Freeze" : "Live webcam", toggle)),
    );
  return h("div.stack", {}, h(Trial, { name, path, file, camera, known, hasHeat, stage }), snippets(name));
}
