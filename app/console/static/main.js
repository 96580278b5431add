// The frame around the pages, and the address that chooses one.

import { call, session } from "./api.js";
import { button, empty, fill, h } from "./dom.js";
import classifiers from "./pages/classifiers.js";
import keys from "./pages/keys.js";
import nights from "./pages/nights.js";
import review from "./pages/review.js";
import settings from "./pages/settings.js";
import signIn from "./pages/sign-in.js";
import teach from "./pages/teach.js";
import tryOut from "./pages/try.js";

const TABS = {
  teach: { title: "Teach", scope: "curate", page: teach },
  try: { title: "Try", scope: "predict", page: tryOut },
  review: { title: "Review", scope: "curate", page: review },
  nights: { title: "Nights", scope: "admin", page: nights },
  settings: { title: "Settings", scope: "admin", page: settings },
};
let visit = new AbortController();

async function choose(signal) {
  if (!session.key()) return { title: "Sign in", page: () => signIn(show) };
  session.rights ??= await call("GET", "key");
  const [, section, name, tab] = location.hash.split("/");
  if (section === "keys") return { title: "Keys", page: () => keys({ signal, reload: show }) };
  if (section !== "c" || !/^\w[\w.-]*$/.test(name ?? "")) return { title: "Classifiers", page: () => classifiers({ signal }) };
  const allowed = Object.keys(TABS).filter((own) => session.may(TABS[own].scope));
  const current = allowed.includes(tab) ? tab : allowed[0];
  const link = (own) => h("a", { href: `#/c/${name}/${own}`, "aria-current": own === current && "page" }, TABS[own].title);
  return {
    title: `${TABS[current].title} · ${name}`,
    tabs: [h("h1", {}, name), h("nav.tabs", { "aria-label": "Classifier" }, allowed.map(link))],
    page: () => TABS[current].page({ name, path: `classifiers/${name}`, signal, reload: show }),
  };
}

function frame(tabs) {
  const managesKeys = session.rights?.scope === "admin" && !session.rights.classifiers;
  fill(
    document.getElementById("top"),
    h("a.brand", { href: "#/" }, h("img", { src: "console/moon.svg", alt: "" }), "Nightschool"),
    tabs,
    session.rights && h("div.row.account", {}, managesKeys && h("a", { href: "#/keys" }, "Keys"), button("Sign out", session.signOut, "quiet")),
  );
}

/** A page gets a signal that fires when it is left, to end its requests, timers and camera. */
async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const main = document.getElementById("page");
  main.inert = true;
  let content;
  try {
    const { title, tabs, page } = await choose(signal);
    document.title = `${title} · Nightschool`;
    frame(tabs);
    content = await page();
  } catch (error) {
    content = empty("This page cannot be shown", h("p", { role: "alert" }, error.message), button("Try again", show));
  }
  if (signal.aborted) return;
  fill(main, content).inert = false;
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

addEventListener("hashchange", () => show().then(() => scrollTo(0, 0)));
// A file that is dropped beside a target would otherwise replace the console.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
show();
