// The two drawings of the nights page.

import { h, percent, when } from "./dom.js";

/** Held-out accuracy before and after each night, oldest first. */
export function accuracyPlot(nights) {
  const [width, height, left, top, bottom] = [320, 160, 40, 10, 132];
  const recalls = nights.map((night) => night.report.gate.recall);
  const least = Math.max(0, Math.floor(10 * Math.min(...recalls.flatMap((own) => [own.active, own.candidate])) - 0.5) / 10);
  const x = (index) => left + ((index + 0.5) * (width - left)) / nights.length;
  const y = (share) => bottom - ((share - least) / (1 - least)) * (bottom - top);
  const served = nights.map((night, index) => recalls[index][night.state === "promoted" ? "candidate" : "active"]);
  const rule = (share) => [
    h("line.rule", { x1: left, x2: width, y1: y(share), y2: y(share) }),
    h("text", { x: left - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
  ];
  const marks = (night, index) => {
    const [cx, { active, candidate }] = [x(index), recalls[index]];
    const tip = () => h("title", {}, `${when(night.created_at)}: ${percent(active)} to ${percent(candidate)}`);
    return [
      h("line.move", { x1: cx, x2: cx, y1: y(active), y2: y(candidate) }),
      h("circle.before", { cx, cy: y(active), r: 4 }, tip()),
      h(`circle.${night.state === "promoted" ? "served" : "refused"}`, { cx, cy: y(candidate), r: 5 }, tip()),
      index % Math.ceil(nights.length / 10) === 0 && h("text", { x: cx, y: height - 8, "text-anchor": "middle" }, `v${night.version}`),
    ];
  };
  const description = `Accuracy after each night: ${served.map(percent).join(", ")}`;
  return h(
    "svg.plot",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    [least, (least + 1) / 2, 1].map(rule),
    h("polyline", { points: served.map((share, index) => `${x(index)},${y(share)}`).join(" ") }),
    nights.map(marks),
  );
}

/** Pointing at a dot names its label, and picks that label out in every map. */
export function sampleMaps(maps) {
  const labels = [...new Set(maps.flatMap(([, points]) => points.map((point) => point.label)))];
  const HINT = "Each dot is a sample, coloured by label. Point at one to pick out its label.";
  const [dots, caption] = [[], h("small", {}, HINT)];
  const pick = (label) => {
    for (const [dot, own] of dots) dot.classList.toggle("faint", label != null && own !== label);
    caption.textContent = label ?? HINT;
  };
  const dot = ({ x, y, label }) => {
    const index = labels.indexOf(label);
    const colour = `oklch(${index % 2 ? 0.72 : 0.58} 0.16 ${(index * 137.5) % 360})`;
    const element = h("circle", { cx: 4 + 92 * x, cy: 4 + 92 * y, r: 1.1, fill: colour, onpointerenter: () => pick(label) });
    dots.push([element, label]);
    return element;
  };
  const figure = ([title, points]) => {
    const map = h("svg.map", { viewBox: "0 0 100 100", role: "img", "aria-label": `Map of the samples: ${title}`, onmouseleave: () => pick(null) }, points.map(dot));
    return h("figure", {}, map, h("figcaption", {}, title));
  };
  return [h("div.pair", {}, maps.map(figure)), caption];
}
