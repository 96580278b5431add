// Showing images. Samples need the key, so they are fetched, and only once they are near the screen.

import { call, request } from "./api.js";
import { showDialog } from "./dialogs.js";
import { button, h, shown, table, when } from "./dom.js";
import { useLoad } from "./state.js";
import { useEffect, useRef, useState } from "./vendor/hooks.js";

const IN_FLIGHT = 4; // a browser has six connections, and the page needs some
const FULL_SIZE = 2048; // pixels, the most that the server gives
const RETRY_MILLISECONDS = 5000;
const loaders = new WeakMap(); // by element
const waiting = new Set();
let running = 0;

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) waiting[isIntersecting ? "add" : "delete"](target);
    while (running < IN_FLIGHT && waiting.size) work();
  },
  { rootMargin: "300px" },
);

async function work() {
  running += 1;
  for (const image of waiting) {
    waiting.delete(image);
    observer.unobserve(image);
    if (image.isConnected) await loaders.get(image)();
  }
  running -= 1;
}

function useAddress(blob) {
  const [address, setAddress] = useState();
  useEffect(() => {
    if (!blob) return;
    const made = URL.createObjectURL(blob);
    setAddress(made);
    return () => URL.revokeObjectURL(made);
  }, [blob]);
  return address;
}

function Thumbnail({ path, id, size }) {
  const image = useRef();
  const [{ blob, alt = "" }, setOutcome] = useState({});
  useEffect(() => {
    const element = image.current;
    loaders.set(element, async () => {
      try {
        setOutcome({ blob: await (await request("GET", `${path}/samples/${id}/thumbnail`, { query: { size } })).blob() });
      } catch (error) {
        setOutcome({ alt: error.status === 404 ? "Not kept" : "Not loaded" });
        if (error.status !== 404) setTimeout(() => element.isConnected && observer.observe(element), RETRY_MILLISECONDS);
      }
    });
    observer.observe(element);
    return () => observer.unobserve(element);
  }, []);
  return h(size ? "img.whole" : "img.thumbnail", { ref: image, src: useAddress(blob), alt, draggable: false });
}

export const thumbnail = (path, id, size) => h(Thumbnail, { key: id, path, id, size });

/** A file of the user's. Where the browser cannot show its format, the server makes a JPEG of it. */
export function Photo({ file }) {
  const [blob, setBlob] = useState(file);
  const [isUnreadable, setUnreadable] = useState(false);
  const address = useAddress(blob);
  const onerror = async () => {
    const reply = blob === file && (await request("POST", "console/preview", { body: new Blob([file]) }).catch(() => null));
    return reply ? setBlob(await reply.blob()) : setUnreadable(true);
  };
  return isUnreadable ? h("p", {}, file.name) : address && h("img", { src: address, alt: file.name, onerror });
}

function Sample({ path, id, close }) {
  const sample = useLoad(id, (signal) => call("GET", `${path}/samples/${id}`, { signal }), { every: null });
  const facts = (found) => {
    const sent = [found, ...found.also_sent_as].flatMap(({ external_id: own, metadata }) => [
      ...(own == null ? [] : [["Your id", own]]),
      ...Object.entries(metadata ?? {}).map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]),
    ]);
    const use = found.split === "test" ? "Testing" : "Teaching";
    return table(["Label", found.label ?? "None yet"], [["Added", when(found.created_at)], ["Used for", use], ...sent]);
  };
  return h("div.stack", {}, h("div.row.end", {}, button("Close", close)), thumbnail(path, id, FULL_SIZE), shown(sample, facts));
}

export const openSample = (path, id) => showDialog("Sample", (answer) => h(Sample, { path, id, close: () => answer() }), "wide");

/** A thumbnail that opens its sample. */
export function samplePicture(path, id, caption) {
  const opener = button(thumbnail(path, id), () => openSample(path, id), "picture", { "aria-label": "Open at full size" });
  return h("figure", { key: id }, opener, h("figcaption", {}, caption));
}

export const mistakePictures = (path, mistakes) =>
  h("div.grid.small", {}, mistakes.map(({ sample_id: id, label, answered }) => samplePicture(path, id, `${label}, taken for ${answered}`)));
