// A grid of tiles that are selected by pointer or keyboard.

import { count, fill, h } from "./dom.js";

/** `actions(chosen)` gives the toolbar's buttons; `keys` maps a key to what it does with the chosen items. */
export function selectableGrid(kind, name, { actions, keys = {}, hint }) {
  const items = new Map(); // by tile
  const selected = new Set();
  const tools = h("div.row.tools");
  let anchor;

  const tiles = () => [...grid.children];
  const itemsOf = (some) => [...some].map((tile) => items.get(tile));

  function focus(tile, moving = true) {
    grid.querySelector(":scope > [tabindex='0']")?.setAttribute("tabindex", -1);
    tile?.setAttribute("tabindex", 0);
    if (moving) tile?.focus();
  }

  function mark(some, isOn) {
    for (const tile of some) {
      selected[isOn ? "add" : "delete"](tile);
      tile.ariaSelected = isOn;
    }
    const isAll = selected.size === items.size;
    const all = h("button.quiet", { onclick: () => mark(tiles(), !isAll) }, isAll ? "Select none" : "Select all shown");
    const chosen = selected.size ? [h("strong", {}, `${count(selected.size, "sample")} selected`), actions(itemsOf(selected))] : h("small", {}, hint);
    const hadFocus = tools.contains(document.activeElement);
    fill(tools, items.size > 0 && [all, chosen]);
    if (hadFocus) all.focus();
  }

  function toggle(tile, isRange) {
    const ends = [tile, isRange && items.has(anchor) ? anchor : tile].map((end) => tiles().indexOf(end));
    mark(tiles().slice(Math.min(...ends), Math.max(...ends) + 1), !selected.has(tile));
    focus((anchor = tile));
  }

  function onkeydown(event) {
    const tile = event.target;
    if (!items.has(tile) || event.ctrlKey || event.metaKey || event.altKey) return;
    const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!step && event.key !== " " && !keys[event.key]) return;
    event.preventDefault();
    if (step) return focus(tiles()[tiles().indexOf(tile) + step] ?? tile);
    if (event.key === " ") return toggle(tile, event.shiftKey);
    return event.repeat || keys[event.key](itemsOf(selected.size ? selected : [tile]));
  }

  const grid = h(`div.grid.${kind}`, { role: "listbox", "aria-multiselectable": "true", "aria-label": name, onkeydown });
  return {
    elements: [tools, grid],
    size: () => items.size,
    focusFirst: () => focus(grid.firstElementChild),
    add(some, render) {
      for (const item of some) {
        const onclick = (event) => event.target.closest("button") || toggle(tile, event.shiftKey);
        const tile = h("div.tile", { role: "option", "aria-selected": "false", tabindex: items.size ? -1 : 0, onclick }, render(item));
        for (const inner of tile.querySelectorAll("button")) inner.tabIndex = -1;
        items.set(tile, item);
        grid.append(tile);
      }
      mark([], false);
    },
    remove(some) {
      const leaving = new Set(some);
      const gone = tiles().filter((tile) => leaving.has(items.get(tile)));
      const position = tiles().indexOf(gone[0]);
      for (const tile of gone) {
        items.delete(tile);
        tile.remove();
      }
      mark(gone, false);
      focus(grid.children[position] ?? grid.lastElementChild);
    },
  };
}
