// Samples' pictures. They need the key, so they are fetched, and only once they are near the screen.

import { request } from "./api.js";
import { h } from "./dom.js";

const IN_FLIGHT = 4; // a browser has six connections, and the page needs some
const sources = new WeakMap();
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
    try {
      if (image.isConnected) showBlob(image, await (await request("GET", sources.get(image))).blob());
    } catch (error) {
      image.alt = error.status === 404 ? "Not kept" : "Not loaded";
    }
  }
  running -= 1;
}

export function showBlob(image, blob) {
  const url = URL.createObjectURL(blob);
  for (const type of ["load", "error"]) image.addEventListener(type, () => URL.revokeObjectURL(url), { once: true });
  image.src = url;
  return image;
}

export function thumbnail(path, sampleId) {
  const image = h("img.thumbnail", { alt: "", draggable: "false" });
  sources.set(image, `${path}/samples/${sampleId}/thumbnail`);
  observer.observe(image);
  return image;
}
