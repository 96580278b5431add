// How it does in use: its answers day by day, and whether the images have changed.

import { call } from "../api.js";
import { sharePlot } from "../charts.js";
import { card, count, empty, figure, h, percent, shown, table, when } from "../dom.js";
import { addressOf, useLoad } from "../state.js";

const MOST_DAYS = 60;
const SIGNS = {
  novelty: "Images look unfamiliar",
  confidence: "It is less sure",
  distance: "Images are less like its samples",
  brightness: "The brightness has changed",
  labels: "The mix of labels has changed",
};

function driftOf(name, { detected, since, scores }) {
  if (!scores) return card("Have the images changed?", h("p", {}, "It can tell once the version in use has given 300 answers."));
  const sign = ([key, text]) => h("li", {}, h("span", {}, text), h("progress", { value: Math.max(0, Math.min(1, scores[key] ?? 0)), "aria-label": text }));
  const advice = detected && h("p", {}, "Check the camera and the light. If the change is to stay, ", h("a", { href: addressOf("c", name, "teach") }, "teach some new photos"), ".");
  const title = detected ? `The images have changed, since ${when(since)}` : "The images are as they were";
  return card(title, advice, h("ul.bars.signs", {}, Object.entries(SIGNS).map(sign)), h("small", {}, "A full bar counts as a change."));
}

function byDay(title, days, shareOf, lack) {
  const point = (day) => {
    const tick = new Date(day.day).toLocaleDateString([], { day: "numeric", month: "short", timeZone: "UTC" });
    return { tick, share: shareOf(day), tip: `${tick}, ${percent(shareOf(day))}` };
  };
  const points = days.toSorted((a, b) => a.day.localeCompare(b.day)).slice(-MOST_DAYS).map(point).filter(({ share }) => Number.isFinite(share));
  return card(title, points.length ? sharePlot(title, points) : h("p", {}, lack));
}

export default function Activity({ name, path }) {
  return shown(useLoad("stats", (signal) => call("GET", `${path}/stats`, { signal })), (stats) => {
    if (!stats.predictions) return card(null, empty("No answers yet", h("p", {}, "Once your own program asks it, its answers are counted here. Those on the Try page are not.")));
    const row = (own) => [own.version, own.predictions.toLocaleString(), percent(own.unknown / own.predictions), own.feedback ? `${percent(own.accuracy)} of ${own.feedback}` : "–"];
    const figures = [
      figure(stats.predictions.toLocaleString(), "answers"),
      figure(percent(stats.unknown / stats.predictions), "called unknown"),
      figure(percent(stats.accuracy), `right, of ${count(stats.feedback, "answer")} that your program reported on`),
    ];
    return h(
      "div.stack",
      {},
      card(null, h("div.figures", {}, figures)),
      h(
        "div.pair.wide",
        {},
        byDay("Right answers by day", stats.by_day, (day) => day.accuracy, "Your program has not yet reported which answers were right."),
        byDay("Unknown images by day", stats.by_day, (day) => day.unknown / day.predictions),
        driftOf(name, stats.drift),
        card("By version", table(["Version", "Answers", "Unknown", "Right"], stats.by_version.map(row))),
      ),
    );
  });
}
