// Ways to give images: dropping, choosing, pasting and the webcam. Each gives {file, path} objects.

import { button, h, reporting } from "./dom.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";

async function walk(entry) {
  if (entry.isFile) return [{ file: await new Promise((resolve, reject) => entry.file(resolve, reject)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    found.push(...(await Promise.all(some.map(walk))));
  }
  return found.flat();
}

const listed = (files) => [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));

function Chooser({ text, take, attributes }) {
  const input = useRef();
  const onchange = () => {
    const found = listed(input.current.files);
    input.current.value = "";
    return found.length && take(found);
  };
  return [button(text, () => input.current.click()), h("input", { ref: input, type: "file", hidden: true, "aria-label": text, onchange, ...attributes })];
}

export const chooser = (text, take, attributes = {}) => h(Chooser, { text, take, attributes });

/** Take what is dropped or pasted anywhere on the page, by the `take` that was on screen at that moment. */
export function useDropsAndPastes(take) {
  useLayoutEffect(() => {
    const visit = new AbortController();
    const on = (type, handler) => addEventListener(type, reporting(handler), { signal: visit.signal });
    const highlight = (isOn) => document.body.classList.toggle("dragging", isOn);
    on("dragover", (event) => highlight(event.dataTransfer.types.includes("Files")));
    on("dragleave", () => highlight(false));
    on("paste", (event) => event.clipboardData.files.length && take(listed(event.clipboardData.files)));
    on("drop", async ({ dataTransfer }) => {
      highlight(false);
      const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
      const found = entries.length ? (await Promise.all(entries.map(walk))).flat() : listed(dataTransfer.files);
      if (found.length) await take(found);
    });
    return () => visit.abort();
  });
}

/** The webcam is on while this is drawn. `whenOn` gets a function that takes a photo. */
export function Webcam({ whenOn }) {
  const video = useRef();
  const [failure, setFailure] = useState(navigator.mediaDevices ? null : "Browsers allow the webcam only on localhost or over HTTPS.");
  useEffect(() => {
    const element = video.current;
    const photo = async () => {
      const canvas = new OffscreenCanvas(element.videoWidth, element.videoHeight);
      canvas.getContext("2d").drawImage(element, 0, 0);
      return new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 })], "webcam.jpg");
    };
    const opening = navigator.mediaDevices?.getUserMedia({ video: { facingMode: "environment" } });
    opening
      ?.then(async (stream) => {
        await Object.assign(element, { srcObject: stream, muted: true }).play();
        if (element.isConnected) whenOn(photo);
      })
      .catch((error) => setFailure(`The webcam cannot be opened (${error.message}). Allow it in the browser, or connect one.`));
    return () => opening?.then((stream) => stream.getTracks().forEach((track) => track.stop()), () => {});
  }, []);
  return failure ? h("p", { role: "alert" }, failure) : h("video", { ref: video, playsinline: true, "aria-label": "Webcam" });
}
