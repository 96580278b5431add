// Finding the labels of dropped folders, zips and exports. The server applies the rules of `nightschool teach`.

import { call, plain } from "./api.js";
import { ask } from "./dialogs.js";
import { count, field, h, select, table } from "./dom.js";
import { unzip } from "./zip.js";

const ZIP = /\.(zip|tm)$/i;
const LIST = /(\.(csv|tsv|jsonl?)|(^|\/)\.label)$/i; // the server needs what is in these
const ALPHABETS = { cp1252: "Western European", cp1250: "Central European", cp1251: "Cyrillic", cp932: "Japanese", gbk: "Chinese", cp949: "Korean", "utf-16": "Unicode text" };
const QUESTIONS = {
  label_from: ["Which folder names the label?", { top: "The outer one", parent: "The one that the image is in" }],
  several: ["What should happen to those images?", { skip: "Leave them out", join: "Make each combination a label" }],
  encoding: ["How was the file saved?", ALPHABETS],
  label_column: ["Which column holds the label?"],
};

export const arePlainImages = (found) => found.every(({ path }) => !path.includes("/") && !ZIP.test(path) && !LIST.test(path));

const base64 = (blob) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result.split("base64,")[1] ?? ""), onerror: () => reject(reader.error) });
    reader.readAsDataURL(blob);
  });

async function cutOut(blob, { left, top, width, height, frame }) {
  const image = await createImageBitmap(blob);
  if (frame && (frame[0] !== image.width || frame[1] !== image.height)) throw new Error("Its boxes were drawn on an image of another size.");
  const [x, y] = [left, top].map((edge) => Math.max(0, Math.round(edge)));
  const [right, bottom] = [Math.min(image.width, Math.round(left + width)), Math.min(image.height, Math.round(top + height))];
  if (right <= x || bottom <= y) throw new Error("Its box is empty, or lies outside the image.");
  const canvas = new OffscreenCanvas(right - x, bottom - y);
  canvas.getContext("2d").drawImage(image, -x, -y);
  return canvas.convertToBlob();
}

/** Ask the user whatever the server finds ambiguous. Resolves to null if they give up. */
async function readSource(json) {
  try {
    return await call("POST", "console/source", { json });
  } catch (error) {
    const option = error.problem?.option;
    if (!option) throw error;
    const [question, choices] = QUESTIONS[option];
    const control = choices ? select("choice", Object.entries(choices)) : h("input", { type: "text", name: "choice", required: true });
    const answer = await ask("One question first", [h("p", {}, error.message), field(question, control)], "Go on");
    return answer && readSource({ ...json, [option]: answer.choice });
  }
}

/** Resolves to the items to upload, once the user has seen what they are. */
export async function itemsOf(found) {
  const unpacked = await Promise.all(found.map(({ file, path }) => (ZIP.test(path) && !path.includes("/") ? unzip(file) : [{ path, read: async () => file }])));
  const readers = new Map(unpacked.flat().map(({ path, read }) => [path, read]));
  if (readers.size < unpacked.flat().length) throw new Error("Some of these files have the same name. Drop one folder or zip at a time.");
  const lists = [...readers].filter(([path]) => LIST.test(path));
  const contents = Object.fromEntries(await Promise.all(lists.map(async ([path, read]) => [path, await base64(await read())])));
  const source = await readSource({ paths: [...readers.keys()], contents });
  if (!source) return [];

  const labelled = source.entries.filter((entry) => entry.label !== null);
  const [nameless, { missing }] = [source.entries.length - labelled.length, source];
  const notes = [
    ...source.notes.map(plain),
    nameless > 0 && `Left out: ${count(nameless, "file")} without a label.`,
    missing.length > 0 && `Not found: ${count(missing.length, "listed image")}, such as ${missing[0]}.`,
  ].filter(Boolean);
  if (!labelled.length) throw new Error(["No image has a label. Put each label's images in a folder of that name.", ...notes].join(" "));
  const row = ([label, entries]) => {
    const tests = entries.filter((entry) => entry.fields.split === "test").length;
    return [label, entries.length - tests, tests];
  };
  const rows = [...Map.groupBy(labelled, (entry) => entry.label)].map(row);
  const content = [h("p", {}, `Found ${source.format}. `, notes.join(" ")), table(["Label", "To teach", "To test"], rows)];
  if (!(await ask(`Teach ${count(labelled.length, "image")} in ${count(rows.length, "label")}?`, content, "Teach"))) return [];
  return labelled.map(({ path, label, fields, box }) => {
    const read = readers.get(path);
    return { name: path, label, fields, read: box ? async () => cutOut(await read(), box) : read };
  });
}
