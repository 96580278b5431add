import { call, listAll, session } from "../api.js";
import { count, empty, field, form, h, select } from "../dom.js";

const open = (name) => (location.hash = `#/c/${name}`);
const nameField = () =>
  field("Name", h("input", { name: "name", required: true, maxlength: 64, placeholder: "fruit", autocomplete: "off" }), "Letters, digits, dots and dashes.");

function creation() {
  const submit = async ({ name, backbone, images }) => {
    const json = { name: name.trim().replace(/\s+/g, "-"), backbone: backbone.trim() || null, keep_images: images === "keep" };
    open((await call("POST", "classifiers", { json })).name);
  };
  return form(
    "form.card.stack",
    submit,
    h("h2", {}, "New classifier"),
    nameField(),
    h(
      "details",
      {},
      h("summary", {}, "More options"),
      field("Images", select("images", { keep: "Keep them (most accurate)", erase: "Erase them once a night has learnt them" })),
      field("Backbone", h("input", { name: "backbone", placeholder: "The server's default" }), "A model hub name, or pixels."),
    ),
    h("button.primary", {}, "Create"),
  );
}

const tile = ({ name, label_count: labels, sample_count: samples, version }) =>
  h(
    "a.card.classifier",
    { href: `#/c/${name}` },
    h("h2", {}, name),
    samples != null && h("p", {}, `${count(labels, "label")} · ${count(samples, "sample")}`),
    samples != null && h("small", {}, version ? `Version ${version}` : "Has not slept yet"),
  );

export default async function classifiers({ signal }) {
  const listed = session.may("curate") ? await listAll("classifiers", signal) : session.rights.classifiers?.map((name) => ({ name }));
  if (!listed) {
    const title = h("h1", {}, "Open a classifier");
    return form("form.card.stack.narrow", ({ name }) => open(name.trim()), title, nameField(), h("button.primary", {}, "Open"));
  }
  const mayCreate = session.may("admin");
  if (!listed.length) {
    const steps = ["Name a classifier for the things that you want to tell apart.", "Show it about five pictures of each.", "Try it. It counts at once, and improves overnight."];
    const advice = mayCreate ? h("ol", {}, steps.map((step) => h("li", {}, step))) : h("p", {}, "Ask an admin to create one.");
    return h("div.stack.narrow", {}, empty("No classifier yet", advice), mayCreate && creation());
  }
  return [h("h1", {}, "Classifiers"), h("div.sided", {}, h("div.cards", {}, listed.map(tile)), mayCreate && creation())];
}
