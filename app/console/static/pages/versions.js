// What became of each version, and putting one in use.

import { call } from "../api.js";
import { confirmed } from "../dialogs.js";
import { badge, button, card, h, notify, when } from "../dom.js";
import { change } from "../state.js";

/** How many of the photos that a night did not train on were answered rightly: {total, before, after}. */
export function tally(gate) {
  const right = (side) =>
    gate.labels[0]?.count ? gate.labels.reduce((sum, label) => sum + label[side] * label.count, 0) : gate.recall[side] * gate.held_out_groups;
  return { total: gate.held_out_groups, before: Math.round(right("active")), after: Math.round(right("candidate")) };
}

/** Its fate as things stand now, whatever its night's verdict was. `version` is undefined once it is deleted. */
export function fateOf(version, night, classifier) {
  if (!version) return "deleted";
  if (version.active) return "active";
  if (version.activated_at) return "earlier";
  if (version.number === classifier.waiting_version) return "waiting";
  return night?.state === "awaiting_approval" ? "outdated" : "rejected";
}

const FATES = {
  active: ["In use", "good"],
  earlier: ["Was in use"],
  waiting: ["Awaits approval", "warn"],
  outdated: ["Out of date"],
  rejected: ["Not better"],
  deleted: ["Deleted"],
};
export const fateBadge = (fate) => badge(...FATES[fate]);

function doubtAbout(version, fate, active) {
  const [own, later] = [version.report?.gate, active.report?.from_version === version.number && active.report.gate].map((gate) => gate && tally(gate));
  if (fate === "waiting") return null;
  if (later) return later.after > later.before && `It got ${later.before} of ${later.total} photos right, and the version in use got ${later.after}.`;
  if (fate === "rejected" && own) return `Its night did not find it better: it got ${own.after} of ${own.total} photos right, and the version before it got ${own.before}.`;
  return "It has not been compared with the version in use, and may be worse.";
}

/** The buttons for a version that is not in use. */
export function versionActions(version, { path, classifier, versions, nights, open }) {
  const fate = fateOf(version, nights.find((night) => night.id === version?.night_id), classifier);
  if (["active", "deleted"].includes(fate)) return null;
  const active = versions.find((own) => own.active);
  const address = `admin/${path}/versions/${version.number}`;
  const title = `${fate === "waiting" ? "Approve" : fate === "earlier" && version.number < active.number ? "Roll back to" : "Use"} version ${version.number}`;

  async function activate(isNightRunning = open?.state === "running") {
    const warnings = [
      doubtAbout(version, fate, active),
      isNightRunning && "The running night will be cancelled.",
      !classifier.keep_images && !version.activated_at && "The images that its night saw will be erased.",
    ].filter(Boolean);
    if (warnings.length && !(await confirmed(`${title}?`, warnings.join(" "), "Go on"))) return;
    try {
      await change(() => call("POST", `${address}/activate`, { query: { expected_active: active.number, cancel_night: isNightRunning } }));
    } catch (error) {
      if (error.problem?.night_id) return activate(true); // one has begun since the page was drawn
      throw error;
    }
    notify(`Version ${version.number} answers now.`);
  }
  const decline = async () =>
    (await confirmed(`Decline version ${version.number}?`, "It is deleted, and the version in use stays.", "Decline")) && change(() => call("DELETE", address));
  const isCandidate = ["waiting", "outdated"].includes(fate);
  return h("div.row", { key: version.number }, button(title, () => activate(), fate === "waiting" ? "primary" : "quiet"), isCandidate && button("Decline", decline, "quiet"));
}

export function versionList(state) {
  const line = (version) => {
    const score = version.report?.gate && tally(version.report.gate);
    const facts = [when(version.created_at), score ? `${score.after} of ${score.total} right` : !version.number && "before any night"].filter(Boolean);
    const fate = fateOf(version, state.nights.find((night) => night.id === version.night_id), state.classifier);
    const heading = h("div.row.between", {}, h("strong", {}, `Version ${version.number}`), fateBadge(fate));
    return h("div.version", { key: version.number }, heading, h("small", {}, facts.join(" · ")), versionActions(version, state));
  };
  return card("Versions", state.versions.map(line));
}
