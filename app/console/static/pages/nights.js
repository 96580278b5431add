// Starting and following nights, and what came of the earlier ones.

import { call, listAll } from "../api.js";
import { sharePlot } from "../charts.js";
import { confirmed } from "../dialogs.js";
import { badge, button, card, empty, h, percent, shown, when } from "../dom.js";
import { addressOf, change, useLoad } from "../state.js";
import { useRef, useState } from "../vendor/hooks.js";
import { duration, report } from "./report.js";
import { Schedule } from "./schedule.js";
import { fateBadge, fateOf, tally, versionList } from "./versions.js";

const RUNNING_MILLISECONDS = 700;
const MOST_NIGHTS = 30;
const LEAST_PROGRESS = 0.01; // that must be seen before its pace says anything
const isOpen = (night) => ["queued", "running"].includes(night.state);

/** The time left goes by the pace seen here, since this device's clock may differ from the server's. */
function Progress({ night }) {
  const first = useRef();
  if (night.progress > 0) first.current ??= { progress: night.progress, time: performance.now() };
  const gained = night.progress - (first.current?.progress ?? 0);
  const seconds = gained >= LEAST_PROGRESS && (((performance.now() - first.current.time) / 1000) * (1 - night.progress)) / gained;
  const left = seconds === false ? "" : `, about ${duration(seconds)} left`;
  const cancel = async () =>
    (await confirmed("Stop the night?", "Its training so far is lost. Your samples stay.", "Stop it", "Let it run")) && change(() => call("DELETE", `admin/nights/${night.id}`));
  return [
    h("div.row.between", {}, h("strong", { role: "status" }, night.state === "queued" ? "Waiting for its turn" : `Sleeping: ${percent(night.progress)}${left}`), button("Stop the night", cancel, "quiet")),
    h("progress", { "aria-label": "The night's progress", value: night.progress }),
    h("small", {}, "It goes on answering meanwhile, and you can leave this page."),
  ];
}

function Start({ name, path }) {
  const readiness = useLoad("readiness", (signal) => call("GET", `admin/${path}/readiness`, { signal }), { every: 15000 });
  const sleep = () => change(() => call("POST", `admin/${path}/nights`));
  return shown(readiness, ({ can_sleep: canSleep, reason }) => [
    button("Sleep now", sleep, "primary", { disabled: !canSleep }),
    canSleep ? h("small", {}, "It has enough photos to sleep.") : h("p", {}, reason, " ", h("a", { href: addressOf("c", name, "teach") }, "Add photos")),
  ]);
}

function plot(nights, versions) {
  const point = (night) => {
    const { total, before, after } = tally(night.report.gate);
    const wasUsed = night.state === "promoted" || versions.some((version) => version.number === night.version && version.activated_at);
    return { tick: `v${night.version}`, share: after / total, before: before / total, isMuted: !wasUsed, tip: `version ${night.version}, from ${before} to ${after} of ${total}` };
  };
  const points = nights.filter((night) => night.report?.gate).reverse().map(point);
  const legend = h("small", {}, "Hollow: before the night. Filled: its version, grey if that was never in use.");
  return points.length > 0 && card("Right answers, night by night", sharePlot("Right answers", points), legend);
}

export default function Nights({ name, path }) {
  const [chosenId, setChosenId] = useState();
  const isRunning = useRef(false);
  const load = async (signal) => {
    // Nights first, so that the version of each is among those that are read after it.
    const [[newest], others] = await Promise.all([listAll(`admin/${path}/nights`, signal, {}, 1), listAll(`admin/${path}/nights`, signal, { skipped: false }, MOST_NIGHTS)]);
    const [classifier, versions, schedule] = await Promise.all([
      call("GET", path, { signal }),
      listAll(`admin/${path}/versions`, signal),
      call("GET", `admin/${path}/schedule`, { signal }).catch((error) => (error.status === 404 ? null : Promise.reject(error))),
    ]);
    isRunning.current = others.some(isOpen);
    const skipped = newest?.state === "skipped" ? newest : null;
    return { name, path, classifier, versions, schedule, skipped, open: others.find(isOpen), nights: others.filter((night) => !isOpen(night)) };
  };
  const loaded = useLoad("nights", load, isRunning.current ? { every: RUNNING_MILLISECONDS } : {});

  return shown(loaded, (state) => {
    const { open, nights, skipped, versions, classifier, schedule } = state;
    const chosen = nights.find((night) => night.id === chosenId) ?? nights[0] ?? skipped;
    const choose = (night) => {
      setChosenId(night.id);
      const section = document.querySelector("[aria-label=Report]");
      section.focus({ preventScroll: true });
      section.scrollIntoView();
    };
    const mark = (night) =>
      night.report ? fateBadge(fateOf(versions.find((version) => version.number === night.version), night, classifier)) : badge(night.state, night.state === "failed" ? "bad" : "plain");
    const entry = (night) => h("button", { key: night.id, "aria-current": night === chosen || undefined, onclick: () => choose(night) }, h("span", {}, when(night.created_at)), mark(night));
    const none = card(null, empty("No night yet", h("p", {}, "A night trains on your photos, and keeps the result only if it is better.")));
    const controls = card(
      null,
      open ? h(Progress, { key: open.id, night: open }) : h(Start, { name, path }),
      skipped && skipped !== chosen && h("small", {}, `On ${when(skipped.created_at)} it did not sleep. ${skipped.reason.replace(/night \w{24}/, "its last night")}`),
      h(Schedule, { path, schedule }),
    );
    const history = nights.length > 0 && card("Nights", h("div.labels", {}, nights.map(entry)));
    return h("div.sided.nights", {}, chosen ? report(chosen, state) : none, h("div.stack", {}, controls, plot(nights, versions), versionList(state), history));
  });
}
