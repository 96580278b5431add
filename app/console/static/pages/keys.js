// Creating and revoking keys.

import { call, listAll } from "../api.js";
import { confirmed } from "../dialogs.js";
import { button, card, copyable, field, form, h, select, shown, table, when } from "../dom.js";
import { change, useLoad } from "../state.js";
import { useState } from "../vendor/hooks.js";

const SCOPES = { predict: "Predict", teach: "Teach: also add samples", curate: "Curate: also read and change them", admin: "Admin: everything" };

export const classifierField = (classifiers) => field("Classifier", select("classifier", [["", "All"], ...classifiers.map(({ name }) => [name, name])]));
export const reachOf = ({ classifiers }) => (classifiers ? classifiers.join(", ") || "(deleted)" : "All");

export default function Keys() {
  const loaded = useLoad("keys", (signal) => Promise.all([listAll("admin/keys", signal), listAll("classifiers", signal)]));
  const [made, setMade] = useState([]);

  async function create({ name, scope, classifier }) {
    const json = { name: name.trim() || null, scope, classifiers: classifier ? [classifier] : null };
    const key = await change(() => call("POST", "admin/keys", { json }));
    setMade((before) => [key, ...before]);
  }
  const nameOf = (key) => key.name ?? `Key ${key.id.slice(-8)}`;
  const revoke = (key) => async () => {
    if (!(await confirmed(`Revoke “${nameOf(key)}”?`, "Whatever uses it stops working at once. This cannot be undone.", "Revoke"))) return;
    await change(() => call("DELETE", `admin/keys/${key.id}`));
    setMade((before) => before.filter((other) => other.id !== key.id));
  };
  const row = (key) => [nameOf(key), key.scope, reachOf(key), key.last_used_at ? when(key.last_used_at) : "Never", button("Revoke", revoke(key), "quiet")];
  const secret = (key) => h("div", { key: key.id }, copyable("key", key.key), h("small", {}, `Copy “${nameOf(key)}” now. It is not shown again.`));

  return shown(loaded, ([keys, classifiers]) => {
    const list = keys.length
      ? table(["Name", "May", "Classifiers", "Last used", ""], keys.map(row), keys.map((key) => key.id))
      : h("p", {}, "Only the admin key exists. Give each program a key with just the rights that it needs.");
    const fields = [field("Name", h("input", { name: "name", maxlength: 200, placeholder: "Till 3" })), field("It may", select("scope", Object.entries(SCOPES))), classifierField(classifiers)];
    const creation = form("form.card.stack", create, h("h2", {}, "New key"), fields, h("button.primary", {}, "Create key"), made.map(secret));
    return [h("h1", {}, "Keys"), h("div.sided", {}, card(null, list), creation)];
  });
}
