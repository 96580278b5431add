// The frame around the pages, and the address that chooses one.

import { call, session } from "./api.js";
import { button, h, Notice, notices, shown } from "./dom.js";
import Activity from "./pages/activity.js";
import Classifiers from "./pages/classifiers.js";
import Keys from "./pages/keys.js";
import Nights from "./pages/nights.js";
import Review from "./pages/review.js";
import Settings from "./pages/settings.js";
import SignIn from "./pages/sign-in.js";
import Teach from "./pages/teach.js";
import Test from "./pages/test.js";
import Try from "./pages/try.js";
import Webhooks from "./pages/webhooks.js";
import { addressOf, place, useLoad } from "./state.js";
import { Upload, uploads } from "./uploads.js";
import { useLayoutEffect } from "./vendor/hooks.js";
import { render } from "./vendor/preact.js";

const TABS = {
  teach: { title: "Teach", scope: "teach", Page: Teach },
  try: { title: "Try", scope: "predict", Page: Try },
  review: { title: "Review", scope: "curate", Page: Review },
  nights: { title: "Nights", scope: "admin", Page: Nights },
  test: { title: "Test", scope: "admin", Page: Test },
  activity: { title: "Activity", scope: "curate", Page: Activity },
  settings: { title: "Settings", scope: "admin", Page: Settings },
};
const SECTIONS = { keys: { title: "Keys", Page: Keys }, webhooks: { title: "Webhooks", Page: Webhooks } };

function choose([section, name, tab, ...details]) {
  if (Object.hasOwn(SECTIONS, section)) return SECTIONS[section];
  if (section !== "c" || !/^\w[\w.-]*$/.test(name ?? "")) return { title: "Classifiers", Page: Classifiers };
  const allowed = Object.keys(TABS).filter((own) => session.may(TABS[own].scope));
  const current = allowed.includes(tab) ? tab : allowed[0];
  const link = (own) => h("a", { href: addressOf("c", name, own), "aria-current": own === current ? "page" : undefined }, TABS[own].title);
  return {
    title: `${TABS[current].title} · ${name}`,
    tabs: [h("h1", {}, name), h("nav.tabs", { "aria-label": "Classifier" }, allowed.map(link))],
    Page: TABS[current].Page,
    properties: { name, path: `classifiers/${name}`, details },
  };
}

function Frame({ title, tabs, children }) {
  useLayoutEffect(() => {
    document.title = `${title} · Nightschool`;
    scrollTo(0, 0);
    const main = document.querySelector("main");
    (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  }, [title]);
  const links = session.rights && session.isForAll() && Object.entries(SECTIONS).map(([section, own]) => h("a", { href: addressOf(section) }, own.title));
  const brand = h("a.brand", { href: "#/" }, h("img", { src: "console/moon.svg", alt: "" }), "Nightschool");
  const account = session.key() && h("div.row.account", {}, links, button("Sign out", session.signOut, "quiet"));
  return [h("header", { id: "top" }, brand, tabs, account), h("main", { tabindex: -1 }, children)];
}

function Notices() {
  const jobs = uploads.use().map((job) => h(Upload, { key: job, job }));
  return h("div", { id: "notices", "aria-live": "polite" }, jobs, notices.use().map((notice) => h(Notice, { key: notice, notice })));
}

function Console() {
  const parts = place.use();
  const rights = useLoad("rights", async () => session.key() && (session.rights = await call("GET", "key")), { every: null });
  if (!session.key()) return h(Frame, { title: "Sign in" }, h(SignIn, { whenDone: rights.reload }));
  if (!rights.value) return h(Frame, { title: "Console" }, shown(rights, () => null));
  const { title, tabs, Page, properties } = choose(parts);
  // By its key, a page starts afresh for another classifier.
  return h(Frame, { title, tabs }, h(Page, { key: title, ...properties }));
}

// A file that is dropped beside a target would otherwise replace the console.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
render([h(Console), h(Notices)], document.getElementById("console"));
