// Questions. One is only ever open on the page that asked it.

import { button, form, h } from "./dom.js";
import { LabelBox } from "./label-box.js";
import { place } from "./state.js";
import { render } from "./vendor/preact.js";

/** Resolves to what `draw(answer)` answers, or to null if it is dismissed or its page is left. */
export function showDialog(title, draw, className = "") {
  return new Promise((resolve) => {
    const dialog = Object.assign(document.createElement("dialog"), { ariaLabel: title, className });
    const answer = (value = null) => {
      stopListening();
      dialog.close(); // which gives the focus back
      render(null, dialog);
      dialog.remove();
      resolve(value);
    };
    const stopListening = place.listen(() => answer());
    dialog.addEventListener("close", () => answer());
    render(draw(answer), dialog);
    document.body.append(dialog);
    dialog.showModal();
    dialog.querySelector("input[type=text]")?.select();
  });
}

/** Resolves to the dialog's fields, or to null. */
export function ask(title, content, action, { kind = "primary", refusal = "Cancel" } = {}) {
  return showDialog(title, (answer) => {
    const buttons = h("div.row.end", {}, button(refusal, () => answer()), h(`button.${kind}`, {}, action));
    return form("form.stack", answer, h("h2", {}, title), content, buttons);
  });
}

export const confirmed = (title, consequence, action, refusal) => ask(title, h("p", {}, consequence), action, { kind: "danger", refusal });

/** With a `value` it asks for a new name, so what is typed is never completed. */
export async function askLabel(title, names, action, value) {
  return (await ask(title, h(LabelBox, { names, value, completes: value === undefined }), action))?.label || null;
}
