import { call } from "../api.js";
import { button, card, confirmed, count, field, form, h, notify, select } from "../dom.js";

export default async function settings({ name, path, signal }) {
  const classifier = await call("GET", path, { signal });
  const save = async ({ strictness, promote }) => {
    await call("PATCH", path, { json: { strictness: Number(strictness), promote } });
    notify("The settings are saved.");
  };
  const remove = async () => {
    const consequence = `Its ${count(classifier.sample_count, "sample")} and all its versions will be deleted. This cannot be undone.`;
    if (!(await confirmed(`Delete ${name}?`, consequence, "Delete"))) return;
    await call("DELETE", path);
    location.hash = "#/";
  };
  const slider = h("input", { name: "strictness", type: "range", min: 0, max: 1, step: 0.01, value: classifier.strictness });
  return h(
    "div.stack.narrow",
    {},
    form(
      "form.card.stack",
      save,
      h("h2", {}, "Settings"),
      field("Strictness", slider, "Further right, it answers “unknown” more readily. The middle is the default."),
      field("A better version", select("promote", { auto: "Takes over by itself", manual: "Waits for approval" }, classifier.promote)),
      h("small", {}, `Backbone: ${classifier.backbone}. Images are ${classifier.keep_images ? "kept" : "erased once learnt"}.`),
      h("button.primary", {}, "Save"),
    ),
    card(null, h("div.row.between", {}, h("span", {}, "Delete it with everything taught."), button("Delete classifier", remove, "danger"))),
  );
}
