import { session } from "../api.js";
import { field, form, h } from "../dom.js";

export default function SignIn({ whenDone }) {
  const submit = async ({ key, remember }) => {
    await session.signIn(key.trim(), remember);
    whenDone();
  };
  return form(
    "form.card.stack.narrow",
    submit,
    h("h1", {}, "Teach it by day.", h("br"), "It improves by night."),
    field("Key", h("input", { name: "key", type: "password", required: true, autofocus: true, autocomplete: "current-password" })),
    h("small", {}, "To see the admin key, run ", h("code", {}, "nightschool key"), " on the server."),
    h("label.row", {}, h("input", { name: "remember", type: "checkbox" }), "Stay signed in on this device"),
    h("button.primary", {}, "Sign in"),
  );
}
