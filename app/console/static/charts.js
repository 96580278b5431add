// Drawings.

import { h, percent } from "./dom.js";
import { useState } from "./vendor/hooks.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [340, 160, 40, 10, 132];
const MOST_TICKS = 5;

/** Shares over time, oldest first. A point is {tick, share, tip}, and may have `isMuted` and the share `before`. */
export function sharePlot(name, points) {
  const shares = points.flatMap((point) => [point.share, point.before ?? point.share]);
  const least = Math.max(0, Math.floor(10 * Math.min(...shares) - 0.5) / 10);
  const x = (index) => LEFT + ((index + 0.5) * (WIDTH - LEFT)) / points.length;
  const y = (share) => BOTTOM - ((share - least) / (1 - least)) * (BOTTOM - TOP);
  const rule = (share) => [
    h("line.rule", { x1: LEFT, x2: WIDTH, y1: y(share), y2: y(share) }),
    h("text", { x: LEFT - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
  ];
  const marks = ({ tick, share, before, tip, isMuted }, index) => [
    before != null && h("line.move", { x1: x(index), x2: x(index), y1: y(before), y2: y(share) }),
    before != null && h("circle.before", { cx: x(index), cy: y(before), r: 4 }),
    h(`circle.${isMuted ? "refused" : "served"}`, { cx: x(index), cy: y(share), r: 4.5 }, h("title", {}, tip)),
    index % Math.ceil(points.length / MOST_TICKS) === 0 && h("text", { x: x(index), y: HEIGHT - 8, "text-anchor": "middle" }, tick),
  ];
  const line = points.map((point, index) => `${x(index)},${y(point.isMuted ? point.before : point.share)}`).join(" ");
  const description = `${name}: ${points.map((point) => point.tip).join("; ")}`;
  const rules = [least, (least + 1) / 2, 1].map(rule);
  return h("svg.plot", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": description }, rules, h("polyline", { points: line }), points.map(marks));
}

/** `maps` is a list of [title, points]. Pointing at a dot names its label, and picks that label out in every map. */
export function SampleMaps({ maps }) {
  const [picked, pick] = useState();
  const labels = [...new Set(maps.flatMap(([, points]) => points.map((point) => point.label)))];
  const dot = ({ x, y, label }) => {
    const index = labels.indexOf(label);
    const fill = `oklch(${index % 2 ? 0.72 : 0.58} 0.16 ${(index * 137.5) % 360})`; // the golden angle keeps hues apart
    return h(picked && picked !== label ? "circle.faint" : "circle", { cx: 4 + 92 * x, cy: 4 + 92 * y, r: 1.1, fill, onpointerenter: () => pick(label) });
  };
  const drawing = ([title, points]) => {
    const map = h("svg.map", { viewBox: "0 0 100 100", role: "img", "aria-label": `Map of the samples: ${title}`, onmouseleave: () => pick() }, points.map(dot));
    return h("figure", {}, map, h("figcaption", {}, title));
  };
  return [h("div.pair", {}, maps.map(drawing)), h("small", {}, picked ?? "Each dot is a sample, coloured by label. Point at one to pick out its label.")];
}

/** Where to lay something over an image, given [left, top, right, bottom] as shares of it. */
export const boxStyle = ([left, top, right, bottom]) => ({
  left: `${100 * left}%`,
  top: `${100 * top}%`,
  width: `${100 * (right - left)}%`,
  height: `${100 * (bottom - top)}%`,
});

export function heatMap(rows, crop) {
  const cells = rows.map((row, y) => row.map((heat, x) => h("rect", { x, y, width: 1, height: 1, "fill-opacity": 0.7 * heat })));
  const frame = { viewBox: `0 0 ${rows.length} ${rows.length}`, preserveAspectRatio: "none", style: boxStyle(crop ?? [0, 0, 1, 1]) };
  return h("svg.heat", { ...frame, role: "img", "aria-label": "Heat map" }, cells);
}
