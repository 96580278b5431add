// Typing a label: finding the one that is meant, and noticing one that is nearly the same.

import { h } from "./dom.js";
import { useState } from "./vendor/hooks.js";

const MOST_OFFERED = 4; // with a near-duplicate and a new label, they fit above a phone's keyboard
const SHORTEST_WITH_TYPO = 4; // letters; shorter names often differ by one on purpose

export const tidy = (text) => text.normalize().trim();
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().trim();
const bare = (text) => folded(text).replace(/[\s_-]/g, "");

/** The labels that contain the text. The same comes first, then those that begin with it. */
export function matching(names, text) {
  const wanted = folded(text);
  const rank = (name) => (name === tidy(text) ? 0 : folded(name) === wanted ? 1 : folded(name).startsWith(wanted) ? 2 : 3);
  return names.filter((name) => folded(name).includes(wanted)).sort((a, b) => rank(a) - rank(b));
}

/** The label that Enter picks. A label that only contains the text is none: "apple" is not "pineapple". */
export function completion(names, text) {
  const [first] = matching(names, text);
  return folded(text) && first && folded(first).startsWith(folded(text)) ? first : undefined;
}

/** A label that differs only by case, accents, spaces, or one letter. Numbers that differ are meant to. */
export function nearDuplicate(names, text) {
  const typed = bare(text);
  const isNear = (name) => {
    const known = bare(name);
    if (known === typed) return true;
    if (Math.min(known.length, typed.length) < SHORTEST_WITH_TYPO || known.replace(/\D/g, "") !== typed.replace(/\D/g, "")) return false;
    const at = [...known, ""].findIndex((letter, index) => letter !== typed[index]);
    const isSwap = known[at] === typed[at + 1] && known[at + 1] === typed[at];
    return [[1, 1], [1, 0], [0, 1], ...(isSwap ? [[2, 2]] : [])].some(([a, b]) => known.slice(at + a) === typed.slice(at + b));
  };
  return names.includes(tidy(text)) ? undefined : names.find(isNear);
}

/** In a form, it gives the field `label`: whichever offer is marked. */
export function LabelBox({ names, value = "", completes }) {
  const [text, setText] = useState(value);
  const [picked, setPicked] = useState();
  const typed = tidy(text);
  const near = nearDuplicate(names.filter((name) => name !== value), text);
  const known = [...new Set([...matching(names, text).slice(0, MOST_OFFERED), ...(near ? [near] : [])])];
  const offers = typed && !known.includes(typed) ? [...known, typed] : known;
  const label = picked ?? ((completes && completion(names, text)) || typed);
  const oninput = (event) => {
    setText(event.target.value);
    setPicked();
  };
  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !offers.length) return;
    event.preventDefault();
    setPicked(offers.at((offers.indexOf(label) + step) % offers.length));
  };
  const offer = (name) =>
    h(
      "button",
      { key: name, type: "button", tabindex: -1, "aria-current": name === label || undefined, onclick: () => setPicked(name) },
      h("span", {}, name),
      h("small", {}, name === near ? "nearly the same" : !names.includes(name) && "new"),
    );
  return [
    h("input", { type: "text", "aria-label": "Label", placeholder: "Type a label", required: !label, autocomplete: "off", value: text, oninput, onkeydown }),
    h("input", { type: "hidden", name: "label", value: label }),
    h("div.labels.offers", {}, offers.map(offer)),
  ];
}
