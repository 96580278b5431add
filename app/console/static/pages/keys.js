import { call, listAll } from "../api.js";
import { button, card, confirmed, copyable, field, fill, form, h, select, table, when } from "../dom.js";

const SCOPES = {
  predict: "Predict",
  teach: "Teach: also add samples",
  curate: "Curate: also read and change them",
  admin: "Admin: everything",
};

export default async function keys({ signal }) {
  const [list, made] = [h("div"), h("div")];
  const names = (await listAll("classifiers", signal)).map(({ name }) => name);

  async function refresh() {
    const revoke = (key) => async () => {
      if (!(await confirmed("Revoke the key?", "Whatever uses it stops working at once. This cannot be undone.", "Revoke"))) return;
      await call("DELETE", `admin/keys/${key.id}`);
      fill(made);
      await refresh();
    };
    const row = (key) => [h("code", {}, key.id.slice(-8)), key.scope, key.classifiers ? key.classifiers.join(", ") || "(deleted)" : "all", when(key.created_at), button("Revoke", revoke(key), "quiet")];
    const rows = (await listAll("admin/keys", signal)).map(row);
    fill(list, rows.length ? table(["Id", "Scope", "Classifiers", "Created", ""], rows) : h("p", {}, "Only the admin key exists. Give each program a key with just the rights that it needs."));
  }

  const create = async ({ scope, classifier }) => {
    const key = await call("POST", "admin/keys", { json: { scope, classifiers: classifier ? [classifier] : null } });
    fill(made, copyable("key", key.key), h("small", {}, "Copy it now. It is not shown again."));
    await refresh();
  };
  await refresh();
  const classifiers = Object.fromEntries([["", "All"], ...names.map((name) => [name, name])]);
  const fields = [field("Scope", select("scope", SCOPES)), field("Classifier", select("classifier", classifiers, ""))];
  return [
    h("h1", {}, "Keys"),
    h("div.sided", {}, card(null, list), form("form.card.stack", create, h("h2", {}, "New key"), fields, h("button.primary", {}, "Create key"), made)),
  ];
}
