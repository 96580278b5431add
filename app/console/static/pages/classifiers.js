// The list of classifiers, and making a new one.

import { call, listAll, session } from "../api.js";
import { badge, count, empty, field, form, h, select, shown } from "../dom.js";
import { addressOf, change, go, useLoad } from "../state.js";

const GOOD_LABEL = "good";
const PURPOSES = [["sort", "Tell things apart"], ["inspect", "Find defects, starting from good parts"]];
const IMAGES = [["keep", "Keep them (most accurate)"], ["erase", "Erase them once a night has learnt them"]];
const STEPS = ["Name a classifier for the things that you want to tell apart.", "Show it about five pictures of each.", "Try it. It counts at once, and improves overnight."];

const nameField = () =>
  field("Name", h("input", { name: "name", required: true, maxlength: 64, placeholder: "fruit", autocomplete: "off" }), "Letters, digits, dots and dashes.");

function creation() {
  const submit = async ({ name, purpose, backbone, images }) => {
    const normal = purpose === "inspect" ? GOOD_LABEL : null;
    const json = { name: name.trim().replace(/\s+/g, "-"), backbone: backbone.trim() || null, keep_images: images === "keep", normal_label: normal };
    await change(() => call("POST", "classifiers", { json }));
    go(addressOf("c", json.name, "teach", ...(normal ? [normal] : [])));
  };
  const options = h(
    "details",
    {},
    h("summary", {}, "More options"),
    field("Images", select("images", IMAGES)),
    field("Network to start from", h("input", { name: "backbone", placeholder: "The server's default" }), "Its name on Hugging Face, or pixels."),
  );
  const purpose = field("What it is for", select("purpose", PURPOSES));
  return form("form.card.stack", submit, h("h2", {}, "New classifier"), nameField(), purpose, options, h("button.primary", {}, "Create"));
}

function history({ version, last_version: last }) {
  if (version) return `Version ${version} is in use`;
  return last ? "It has slept, and the first version is in use" : "No night has trained it yet";
}

const tile = (classifier) =>
  h(
    "a.card.classifier",
    { key: classifier.name, href: addressOf("c", classifier.name) },
    h("h2", {}, classifier.name),
    "sample_count" in classifier && [
      h("p", {}, `${count(classifier.label_count, "label")} · ${count(classifier.sample_count, "sample")}`),
      h("small", {}, history(classifier)),
      classifier.waiting_version != null && h("p", {}, badge("A version awaits approval", "warn")),
    ],
  );

export default function Classifiers() {
  const named = session.rights.classifiers?.map((name) => ({ name })) ?? null;
  const loaded = useLoad("classifiers", (signal) => (session.may("curate") ? listAll("classifiers", signal) : named));
  const mayCreate = session.may("admin");
  return shown(loaded, (listed) => {
    if (!listed) {
      const open = ({ name }) => go(addressOf("c", name.trim()));
      return form("form.card.stack.narrow", open, h("h1", {}, "Open a classifier"), nameField(), h("button.primary", {}, "Open"));
    }
    const advice = mayCreate ? h("ol", {}, STEPS.map((step) => h("li", {}, step))) : h("p", {}, "Ask an admin to create one.");
    const list = listed.length ? h("div.cards", {}, listed.map(tile)) : empty("No classifier yet", advice);
    return [h("h1", {}, "Classifiers"), h("div.sided", {}, list, mayCreate && creation())];
  });
}
