// The morning report of one night.

import { call } from "../api.js";
import { sampleMaps } from "../charts.js";
import { count, fill, h, percent, table, when } from "../dom.js";

const MOST_SHOWN = 6;
const VERDICTS = {
  promoted: "It improved",
  awaiting_approval: "A better version is waiting",
  rejected: "It kept the version that it had",
  skipped: "It did not sleep",
  failed: "The night failed",
  cancelled: "The night was cancelled",
};

export const badge = (state) => h(`span.badge.${state}`, {}, state.replace("_", " "));
const figure = (value, name) => h("div.figure", {}, h("b", {}, value), h("small", {}, name));
const part = (title, ...content) => h("div", {}, h("h3", {}, title), content);

function findings(gate) {
  const moves = (sign) => {
    const gain = (label) => sign * (label.candidate - label.active);
    const rows = gate.labels.filter((label) => gain(label) > 0).sort((a, b) => gain(b) - gain(a));
    const shown = rows.slice(0, MOST_SHOWN).map((own) => [own.label, percent(own.active), percent(own.candidate)]);
    return part(`${count(rows.length, "label")} ${sign > 0 ? "gained" : "lost"}`, rows.length > 0 && table(["Label", "Before", "After"], shown));
  };
  const confusions = (gate.confusions ?? []).slice(0, MOST_SHOWN).map((pair) => [pair.label, pair.answered, pair.count]);
  return [h("div.pair.wide", {}, moves(1), moves(-1)), confusions.length > 0 && part("Still confused", table(["Label", "Answered as", "Times"], confusions))];
}

/** Pictures come from the versions' templates, so they are left out once a version is pruned. */
function later(load) {
  const place = h("div", {}, h("progress", { "aria-label": "Drawing" }));
  load().then((content) => fill(place, content), (error) => fill(place, h("small", {}, error.message)));
  return place;
}

export function report(night, versions, { path, signal }, action) {
  const { report: facts, version } = night;
  const stored = (number) => versions.find((own) => own.number === number);
  const items = async (number, view) => (await call("GET", `admin/${path}/versions/${number}/${view}`, { signal })).items;
  const maps = async () => {
    const [before, after] = await Promise.all([items(facts.from_version, "map"), items(version, "map")]);
    return after.length > 0 && part("The samples, as the network sees them", sampleMaps([["Before", before], ["After", after]]));
  };
  const dreams = async () => {
    const row = ([label, own]) => h("figure", {}, own.slice(0, 6).map(({ image }) => h("img", { src: image, alt: `A dream of ${label}` })), h("figcaption", {}, label));
    const found = await items(version, "dreams");
    return found.length > 0 && part("Dreams", h("div.dreams", {}, [...Map.groupBy(found, (dream) => dream.label)].map(row)));
  };
  return h(
    "section.card.stack",
    { "aria-label": "Report" },
    h("div.row.between", {}, h("h2", {}, facts && !facts.gate && night.state === "promoted" ? "It was rebuilt" : VERDICTS[night.state], " ", badge(night.state)), action),
    h("p", {}, night.reason, " ", h("small", {}, when(night.created_at))),
    facts &&
      h(
        "div.figures",
        {},
        facts.gate && figure(`${percent(facts.gate.recall.active)} → ${percent(facts.gate.recall.candidate)}`, "right on held-out samples"),
        figure(facts.samples.trained.toLocaleString(), `samples trained, ${facts.samples.held_out} held out`),
        figure(facts.seconds < 90 ? `${Math.round(facts.seconds)} s` : `${Math.round(facts.seconds / 60)} min`, `${facts.method} on ${facts.device}`),
      ),
    stored(version) && stored(facts.from_version) && later(maps),
    facts?.gate && findings(facts.gate),
    stored(version)?.backbone === "pixels" && later(dreams),
  );
}
