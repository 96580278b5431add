// Ways to give images: dropping, choosing, pasting and the webcam. Each gives {file, folder} objects.

import { button, h, reporting } from "./dom.js";

async function walk(entry, folder = "") {
  if (entry.isFile) return [{ file: await new Promise((resolve, reject) => entry.file(resolve, reject)), folder }];
  const reader = entry.createReader();
  const inner = folder ? `${folder}/${entry.name}` : entry.name;
  const found = [];
  for (let part; (part = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    found.push(...(await Promise.all(part.map((child) => walk(child, inner)))));
  }
  return found.flat();
}

const listed = (files) => [...files].map((file) => ({ file, folder: file.webkitRelativePath.replace(/\/[^/]*$/, "") }));

export function chooser(text, take, attributes = {}) {
  const onchange = () => {
    const found = listed(input.files);
    input.value = "";
    return take(found);
  };
  const input = h("input", { type: "file", hidden: true, "aria-label": text, onchange, ...attributes });
  return [button(text, () => input.click()), input];
}

/** Take what is dropped or pasted anywhere on the page. */
export function takeDropsAndPastes(take, signal) {
  const on = (type, handler) => addEventListener(type, reporting(handler), { signal });
  const highlight = (isOn) => document.body.classList.toggle("dragging", isOn);
  on("dragover", (event) => highlight(event.dataTransfer.types.includes("Files")));
  on("dragleave", () => highlight(false));
  on("paste", (event) => event.clipboardData.files.length && take(listed(event.clipboardData.files)));
  on("drop", async ({ dataTransfer }) => {
    highlight(false);
    const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    const found = entries.length ? (await Promise.all(entries.map((entry) => walk(entry)))).flat() : listed(dataTransfer.files);
    if (found.length) await take(found);
  });
}

export async function openWebcam(signal) {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the webcam only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }).catch((error) => {
    throw new Error(`The webcam cannot be opened (${error.message}). Allow it in the browser, or connect one.`);
  });
  const video = Object.assign(h("video", { playsinline: true, "aria-label": "Webcam" }), { srcObject: stream, muted: true });
  const close = () => {
    for (const track of stream.getTracks()) track.stop();
    video.remove();
  };
  signal.addEventListener("abort", close);
  if (signal.aborted) close();
  signal.throwIfAborted();
  await video.play();
  const frame = async () => {
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
    canvas.getContext("2d").drawImage(video, 0, 0);
    return new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 })], "webcam.jpg");
  };
  return { video, frame, close };
}
