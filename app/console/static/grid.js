// A grid of samples that are selected by pointer or keyboard.

import { button, count, h } from "./dom.js";
import { openSample, thumbnail } from "./pictures.js";
import { useLayoutEffect, useRef, useState } from "./vendor/hooks.js";

/**
 * Each item has an `id`. `actions(chosen)` gives the toolbar's buttons, `keys` maps a key in lower case to what it does
 * with the chosen items, and `below(item)` is drawn under each picture. Only items that are shown can be chosen.
 */
export function Grid({ path, items, kind, name, actions, keys, hint, below, takesFocus }) {
  const [marked, setMarked] = useState(new Set());
  const [cursor, setCursor] = useState({ position: 0 });
  const [grid, anchor, hasFocus] = [useRef(), useRef(), useRef(takesFocus)];
  const positionOf = (id) => items.findIndex((item) => item.id === id);
  const position = positionOf(cursor.id) >= 0 ? positionOf(cursor.id) : Math.min(cursor.position, items.length - 1);
  const selected = items.filter((item) => marked.has(item.id));

  // When what had the focus has gone, the sample that took its place gets it.
  useLayoutEffect(() => {
    const isLost = [document.body, document.querySelector("main")].includes(document.activeElement);
    if (hasFocus.current && isLost) grid.current.children[position]?.focus({ preventScroll: true });
  });

  function toggle(index, isRange) {
    const ends = [index, isRange && positionOf(anchor.current) >= 0 ? positionOf(anchor.current) : index];
    const range = items.slice(Math.min(...ends), Math.max(...ends) + 1).map((item) => item.id);
    const others = selected.map((item) => item.id).filter((id) => !range.includes(id));
    setMarked(new Set(marked.has(items[index].id) ? others : [...others, ...range]));
    anchor.current = items[index].id;
  }

  function onkeydown(event, item, index) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.toLowerCase();
    const columns = getComputedStyle(grid.current).gridTemplateColumns.split(" ").length;
    const step = { arrowleft: -1, arrowright: 1, arrowup: -columns, arrowdown: columns }[key];
    if (!step && ![" ", "o"].includes(key) && !keys[key]) return;
    event.preventDefault();
    if (step) return grid.current.children[index + step]?.focus();
    if (key === " ") return toggle(index, event.shiftKey);
    if (key === "o") return openSample(path, item.id);
    return event.repeat || keys[key](selected.length ? selected : [item]);
  }

  const tile = (item, index) =>
    h(
      "div.tile",
      {
        key: item.id,
        role: "option",
        "aria-selected": marked.has(item.id),
        tabindex: index === position ? 0 : -1,
        onclick: (event) => event.target.closest("button") || toggle(index, event.shiftKey),
        onkeydown: (event) => onkeydown(event, item, index),
        onfocusin: () => setCursor({ id: item.id, position: index }),
      },
      thumbnail(path, item.id),
      button("⤢", () => openSample(path, item.id), "enlarge", { "aria-label": "Open at full size", tabindex: -1 }),
      below?.(item),
    );
  const isAll = selected.length === items.length;
  const all = button(isAll ? "Select none" : "Select all shown", () => setMarked(new Set(isAll ? [] : items.map((item) => item.id))), "quiet");
  const chosen = selected.length ? [h("strong", {}, `${count(selected.length, "sample")} selected`), actions(selected)] : h("small", {}, hint);
  const focusEvents = {
    onfocusin: () => (hasFocus.current = true),
    onfocusout: ({ relatedTarget }) => relatedTarget && !relatedTarget.closest("dialog") && (hasFocus.current = false),
  };
  return h(
    "div",
    focusEvents,
    items.length > 0 && h("div.row.tools", {}, all, chosen),
    h(`div.grid.${kind}`, { ref: grid, role: "listbox", "aria-multiselectable": true, "aria-label": name }, items.map(tile)),
  );
}
