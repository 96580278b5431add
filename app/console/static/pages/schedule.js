// When nights start, in days and a time. Whoever wants more can write a cron line.

import { call } from "../api.js";
import { button, field, form, h, notify, when } from "../dom.js";
import { change } from "../state.js";
import { useState } from "../vendor/hooks.js";

const DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]; // as cron numbers them
const WEEK = [1, 2, 3, 4, 5, 6, 0];
const ZONES = [...new Set(["UTC", ...Intl.supportedValuesOf("timeZone")])];
const SIMPLE = /^(\d\d?) (\d\d?) \* \* (\*|[0-6](?:,[0-6])*)$/;

/** Gives null for a line that days and a time cannot say. */
function read(cron) {
  const [, minute, hour, days] = SIMPLE.exec(cron) ?? [];
  return days ? { time: `${hour.padStart(2, 0)}:${minute.padStart(2, 0)}`, days: WEEK.filter((day) => days === "*" || days.includes(day)) } : null;
}

function inWords({ cron, timezone }) {
  const { time, days } = read(cron) ?? {};
  if (!days) return `By the cron line ${cron}, in ${timezone}`;
  return `Every ${days.length === WEEK.length ? "day" : new Intl.ListFormat("en").format(days.map((day) => DAYS[day]))} at ${time}, ${timezone}`;
}

/** A city alone will do. Browsers list only some of a zone's names, so any other is left to the server. */
function zoneOf(text) {
  const wanted = text.trim().replaceAll(" ", "_").toLowerCase();
  return ZONES.find((zone) => `/${zone.toLowerCase()}`.endsWith(`/${wanted}`)) ?? text.trim();
}

export function Schedule({ path, schedule }) {
  const address = `admin/${path}/schedule`;
  const simple = read(schedule?.cron ?? "0 3 * * *");
  const [isCron, setCron] = useState(!simple);

  async function save({ cron, time, timezone, ...ticked }) {
    if (!isCron) {
      const days = WEEK.filter((day) => DAYS[day] in ticked);
      if (!days.length) throw new Error("Choose at least one day, or turn the schedule off.");
      cron = `${time.split(":").slice(0, 2).map(Number).reverse().join(" ")} * * ${days.length === WEEK.length ? "*" : days.toSorted()}`;
    }
    const saved = await change(() => call("PUT", address, { json: { cron, timezone: zoneOf(timezone), method: schedule?.method } }));
    notify(`Saved. ${inWords(saved)}.`);
  }
  const tick = (day) => h("label.row.tight", {}, h("input", { type: "checkbox", name: DAYS[day], "aria-label": DAYS[day], defaultChecked: simple?.days.includes(day) ?? true }), DAYS[day].slice(0, 3));
  const times = isCron
    ? field("Cron line", h("input", { key: "cron", name: "cron", required: true, defaultValue: schedule?.cron ?? "0 3 * * *" }), "Minute, hour, day, month, weekday.")
    : [h("div.row", {}, WEEK.map(tick)), field("Time", h("input", { type: "time", name: "time", required: true, defaultValue: simple?.time ?? "03:00" }))];
  const timezone = schedule?.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  const zone = h("input", { name: "timezone", required: true, list: "zones", defaultValue: timezone, onfocus: (event) => event.target.select() });
  const buttons = h(
    "div.row",
    {},
    h("button.plain", {}, "Save"),
    schedule && button("Turn off", () => change(() => call("DELETE", address)), "quiet"),
    button(isCron ? "Use days and a time" : "Write cron", () => setCron(!isCron), "quiet"),
  );
  return h(
    "details",
    {},
    h("summary", {}, schedule ? [inWords(schedule), h("small", {}, `. Next night: ${when(schedule.next_run)}`)] : "No schedule"),
    form("form.stack", save, times, field("Time zone", zone, "Type a city near you."), h("datalist", { id: "zones" }, ZONES.map((value) => h("option", { value }))), buttons),
  );
}
