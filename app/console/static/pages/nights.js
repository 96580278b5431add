import { call, listAll } from "../api.js";
import { accuracyPlot } from "../charts.js";
import { button, card, confirmed, empty, field, fill, form, h, notify, pause, percent, reporting, select, when } from "../dom.js";
import { badge, report } from "./report.js";

const POLL_MILLISECONDS = 700;
const MOST_NIGHTS = 30;
const isOpen = (night) => ["queued", "running"].includes(night.state);

function progress(night, { signal, reload }) {
  const [bar, status] = [h("progress", { "aria-label": "The night's progress" }), h("strong", { role: "status" })];
  reporting(async () => {
    while (isOpen(night)) {
      bar.value = night.progress;
      status.textContent = night.state === "queued" ? "Waiting for the worker" : `Sleeping: ${percent(night.progress)}`;
      await pause(POLL_MILLISECONDS);
      night = await call("GET", `admin/nights/${night.id}`, { signal });
    }
    await reload();
  })();
  const cancel = async () => {
    if (await confirmed("Cancel the night?", "Its training so far is lost. Your samples stay.", "Stop it")) await call("DELETE", `admin/nights/${night.id}`);
  };
  return [h("div.row.between", {}, status, button("Cancel the night", cancel, "quiet")), bar, h("small", {}, "It goes on answering meanwhile, and you can leave this page.")];
}

function scheduleForm(schedule, { path, reload }) {
  const address = `admin/${path}/schedule`;
  const save = async (json) => {
    await call("PUT", address, { json });
    notify("The schedule is saved.");
    await reload();
  };
  const turnOff = async () => {
    await call("DELETE", address);
    await reload();
  };
  const zones = h("datalist", { id: "zones" }, Intl.supportedValuesOf("timeZone").map((value) => h("option", { value })));
  const timezone = schedule?.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  return h(
    "details",
    {},
    h("summary", {}, schedule ? `Next night: ${when(schedule.next_run)}` : "No schedule"),
    form(
      "form.stack",
      save,
      field("Cron", h("input", { name: "cron", required: true, value: schedule?.cron ?? "0 3 * * *" }), "Minute, hour, day, month, weekday. 0 3 * * * is 03:00 daily."),
      field("Time zone", [h("input", { name: "timezone", required: true, list: "zones", value: timezone }), zones]),
      field("Method", select("method", { auto: "Automatic", sleep: "Sleep", swrl: "SWRL" }, schedule?.method)),
      h("div.row", {}, h("button.plain", {}, "Save"), schedule && button("Turn off", turnOff, "quiet")),
    ),
  );
}

export default async function nights(context) {
  const { path, signal, reload } = context;
  const [classifier, { items: all }, versions, schedule] = await Promise.all([
    call("GET", path, { signal }),
    call("GET", `admin/${path}/nights`, { query: { limit: MOST_NIGHTS }, signal }),
    listAll(`admin/${path}/versions`, signal),
    call("GET", `admin/${path}/schedule`, { signal }).catch((error) => (error.status === 404 ? null : Promise.reject(error))),
  ]);
  const [open, ended] = [all.find(isOpen), all.filter((night) => !isOpen(night))];

  function activation(version) {
    if (!version || version.active) return null;
    const isWaiting = all.some((night) => night.version === version.number && night.state === "awaiting_approval");
    const verb = isWaiting ? "Approve" : version.activated_at && version.number < classifier.version ? "Roll back to" : "Use";
    const activate = async () => {
      const losses = [
        open?.state === "running" && "The running night will be cancelled.",
        !classifier.keep_images && !version.activated_at && "The images that its night saw will be erased.",
      ].filter(Boolean);
      if (losses.length && !(await confirmed(`${verb} version ${version.number}?`, losses.join(" "), "Go on"))) return;
      await call("POST", `admin/${path}/versions/${version.number}/activate`);
      notify(`Version ${version.number} answers now.`);
      await reload();
    };
    return button(`${verb} version ${version.number}`, activate, isWaiting ? "primary" : "quiet");
  }

  const shown = h("div", {}, card(null, empty("No night yet", h("p", {}, "With about 15 samples a label, a night trains the network, and keeps the result only if it is better."))));
  const history = h("div.labels");
  function choose(chosen) {
    const entry = (night) => h("button", { "aria-current": night === chosen && "true", onclick: () => choose(night).focus() }, h("span", {}, when(night.created_at)), badge(night.state));
    const made = versions.find((version) => version.number === chosen.version);
    fill(shown, report(chosen, versions, context, activation(made?.active ? versions.find((own) => own.number === chosen.report.from_version) : made)));
    return fill(history, ended.map(entry)).querySelector("[aria-current]");
  }
  if (ended.length) choose(ended[0]);

  const sleep = async () => {
    await call("POST", `admin/${path}/nights`);
    await reload();
  };
  const judged = ended.filter((night) => night.report?.gate).reverse();
  const line = (version) => h("div.row.between", {}, h("span", {}, `Version ${version.number}`), activation(version) ?? badge("active"));
  return h(
    "div.sided",
    {},
    shown,
    h(
      "div.stack",
      {},
      h("section.card.stack", {}, open ? progress(open, context) : button("Sleep now", sleep, "primary"), scheduleForm(schedule, context)),
      judged.length > 0 && card("Accuracy over nights", accuracyPlot(judged), h("small", {}, "Hollow: the evening. Filled: the night’s result, grey if it was not promoted.")),
      card("Versions", versions.map(line)),
      ended.length > 0 && card("Nights", history),
    ),
  );
}
