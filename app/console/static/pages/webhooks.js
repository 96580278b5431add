// Telling the user's own server about nights and drift.

import { call, listAll } from "../api.js";
import { confirmed } from "../dialogs.js";
import { button, card, copyable, empty, field, form, h, notify, shown, table, when } from "../dom.js";
import { change, useLoad } from "../state.js";
import { useState } from "../vendor/hooks.js";
import { classifierField, reachOf } from "./keys.js";

const MOST_DELIVERIES = 5;
const EVENTS = {
  "night.promoted": "A new version is in use",
  "night.awaiting_approval": "A version awaits approval",
  "night.rejected": "A night was no better",
  "night.failed": "A night failed",
  "drift.detected": "The images have changed",
};
const nameOf = (event) => EVENTS[event] ?? "A trial";

function Webhook({ webhook }) {
  const address = `admin/webhooks/${webhook.id}`;
  const deliveries = useLoad(address, (signal) => listAll(`${address}/deliveries`, signal));
  const trial = async () => {
    const { has_arrived: hasArrived, outcome } = await call("POST", `${address}/trial`);
    notify(hasArrived ? "The trial arrived." : `The trial did not arrive. ${outcome}`, { kind: hasArrived ? "done" : "error" });
    deliveries.reload();
  };
  const remove = async () => (await confirmed("Delete the webhook?", `Nothing more is sent to ${webhook.url}.`, "Delete")) && change(() => call("DELETE", address));
  const row = (sent) => [when(sent.created_at), nameOf(sent.type), sent.has_arrived ? "Arrived" : (sent.outcome ?? "Waiting")];
  const newest = (all) => all.toSorted((a, b) => b.created_at.localeCompare(a.created_at)).slice(0, MOST_DELIVERIES);
  return card(
    webhook.url,
    h("small", {}, `${webhook.events?.map(nameOf).join(" · ") ?? "Every event"}. Classifiers: ${reachOf(webhook)}.`),
    shown(deliveries, (all) => all.length > 0 && table(["Sent", "Event", "Outcome"], newest(all).map(row))),
    h("div.row", {}, button("Send a trial", trial), button("Delete", remove, "quiet")),
  );
}

export default function Webhooks() {
  const loaded = useLoad("webhooks", (signal) => Promise.all([listAll("admin/webhooks", signal), listAll("classifiers", signal)]));
  const [made, setMade] = useState([]);
  async function create({ url, classifier, ...ticked }) {
    if (!Object.keys(ticked).length) throw new Error("Choose at least one event.");
    const json = { url: url.trim(), events: Object.keys(ticked), classifiers: classifier ? [classifier] : null };
    const webhook = await change(() => call("POST", "admin/webhooks", { json }));
    setMade((before) => [webhook, ...before]);
  }
  const tick = ([name, text]) => h("label.row.tight", {}, h("input", { name, type: "checkbox", defaultChecked: true }), text);
  const secret = ({ id, url, secret: text }) => h("div", { key: id }, copyable("secret", text), h("small", {}, `It signs each message to ${url}, and is not shown again.`));
  return shown(loaded, ([webhooks, classifiers]) => {
    const none = card(null, empty("No webhook yet", h("p", {}, "A webhook tells a server of yours how each night ended, and when the images change.")));
    const list = h("div.stack", {}, webhooks.length ? webhooks.map((webhook) => h(Webhook, { key: webhook.id, webhook })) : none);
    const fields = [field("Address", h("input", { name: "url", type: "url", required: true })), classifierField(classifiers), h("div", {}, Object.entries(EVENTS).map(tick))];
    const creation = form("form.card.stack", create, h("h2", {}, "New webhook"), fields, h("button.primary", {}, "Create webhook"), made.map(secret));
    return [h("h1", {}, "Webhooks"), h("div.sided", {}, list, creation)];
  });
}
