// The morning report of one night.

import { call, plain } from "../api.js";
import { SampleMaps } from "../charts.js";
import { count, figure, h, part, percent, shown, table, when } from "../dom.js";
import { mistakePictures } from "../pictures.js";
import { addressOf, useLoad } from "../state.js";
import { fateBadge, fateOf, tally, versionActions } from "./versions.js";

const MOST_SHOWN = 6;
const MOST_MISTAKES = 12;
export const ENDINGS = { skipped: "It did not sleep", failed: "The night failed", cancelled: "The night was cancelled" };

export const duration = (seconds) => (seconds < 90 ? count(Math.max(1, Math.round(seconds)), "second") : count(Math.round(seconds / 60), "minute"));

function headline(night, fate) {
  if (night.state in ENDINGS) return ENDINGS[night.state];
  if (fate === "outdated") return "This version is out of date";
  if (night.state === "rejected") {
    return { active: "Its version was put in use by hand", earlier: "Its version was in use for a time" }[fate] ?? "It kept the version that it had";
  }
  if (fate === "waiting") return "A new version awaits approval";
  const { before, after } = night.report.gate ? tally(night.report.gate) : {};
  if (after === undefined) return "It made a new version, without a test";
  if (after > before) return "It got better";
  const { from_scratch: isAnew, backbone, crop } = night.report.request;
  if (isAnew || backbone || crop) return "It learnt again from the start";
  return after === before ? "It gets as many right, and is surer of them" : "It is surer, but gets fewer right";
}

function findings({ path }, gate) {
  const right = (label, side) => (label.count ? `${Math.round(label[side] * label.count)} of ${label.count}` : percent(label[side]));
  const moves = (sign) => {
    const gain = (label) => sign * (label.candidate - label.active) * (label.count ?? 1);
    const rows = gate.labels.filter((label) => gain(label) > 0).sort((a, b) => gain(b) - gain(a));
    const lines = rows.slice(0, MOST_SHOWN).map((label) => [label.label, right(label, "active"), right(label, "candidate")]);
    const title = `${sign > 0 ? "Better" : "Worse"} for ${rows.length ? count(rows.length, "label") : "no label"}`;
    return part(title, rows.length > 0 && table(["Label", "Right before", "Right now"], lines));
  };
  const mistakes = (gate.mistakes ?? []).slice(0, MOST_MISTAKES);
  return [h("div.pair.wide", {}, moves(1), moves(-1)), mistakes.length > 0 && part("What the new version gets wrong", mistakePictures(path, mistakes))];
}

function nextStep({ name }, night, fate) {
  const link = (text, ...parts) => h("a", { href: addressOf("c", name, ...parts) }, text);
  const confused = night.report?.gate?.confusions?.find((pair) => pair.label !== "(deleted)");
  if (fate === "waiting") return ["Approve it, or first ", link("compare it on test photos", "test"), "."];
  if (confused) return [link(`Add photos of ${confused.label}`, "teach", confused.label), `, which it takes for ${confused.answered}.`];
  if (night.state === "promoted") return [link("Try it", "try"), ", or ", link("test it on photos from another day", "test"), "."];
  return ["skipped", "rejected"].includes(night.state) && [link("Add photos", "teach"), ", and the next night has more to learn from."];
}

/** They come from the versions' templates, so they are left out once a version is deleted. */
function Drawings({ path, from, version }) {
  const load = (signal) => {
    const items = async (number, view) => (await call("GET", `admin/${path}/versions/${number}/${view}`, { signal })).items;
    return Promise.all([from ? items(from.number, "map") : [], items(version.number, "map"), version.backbone === "pixels" ? items(version.number, "dreams") : []]);
  };
  const row = ([label, dreams]) => h("figure", {}, dreams.slice(0, MOST_SHOWN).map(({ image }) => h("img", { src: image, alt: `A dream of ${label}` })), h("figcaption", {}, label));
  return shown(useLoad(version.number, load, { every: null }), ([before, after, dreams]) => [
    before.length > 0 && part("The samples, as the network sees them", h(SampleMaps, { maps: [["Before", before], ["After", after]] })),
    dreams.length > 0 && part("Dreams", h("div.dreams", {}, [...Map.groupBy(dreams, (dream) => dream.label)].map(row))),
  ]);
}

export function report(night, state) {
  const facts = night.report;
  const stored = (number) => state.versions.find((version) => version.number === number);
  const [version, from] = [stored(night.version), stored(facts?.from_version)];
  const fate = facts && fateOf(version, night, state.classifier);
  const [score, next] = [facts?.gate && tally(facts.gate), nextStep(state, night, fate)];
  const tested = (side) => Math.round(facts.test[side].accuracy * facts.test[side].count);
  const figures = facts && [
    score && figure(`${score.before} → ${score.after}`, `right, of ${count(score.total, "photo")} that it did not train on`),
    facts.test?.after.count > 0 && figure(`${tested("before")} → ${tested("after")}`, `right, of ${count(facts.test.after.count, "test photo")}`),
    figure(facts.samples.trained.toLocaleString(), "photos learnt from"),
    figure(duration(facts.seconds), "for the night"),
  ];
  // Reports of earlier releases give their reason in the terms of statistics.
  const reason = facts?.gate && !facts.gate.brier ? "" : plain(night.reason ?? "");
  return h(
    "section.card.stack",
    { "aria-label": "Report", tabindex: -1 },
    h("div.row.between", {}, h("h2", {}, headline(night, fate), " ", fate && fateBadge(fate)), facts && versionActions(version?.active ? from : version, state)),
    h("p", {}, reason, " ", fate === "outdated" && "Other versions have come since. ", h("small", {}, when(night.created_at))),
    figures && h("div.figures", {}, figures),
    next && h("p", {}, h("strong", {}, "Next: "), next),
    facts?.gate && findings(state, facts.gate),
    version && h(Drawings, { path: state.path, from, version }),
  );
}
