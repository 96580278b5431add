// Teaching files. It goes on when the page changes, so its progress is shown among the notices.

import { call } from "./api.js";
import { ask, button, count, fill, h, table } from "./dom.js";

const LITTER = /(^|\/)(\.(?!\d)|(__macosx|thumbs\.db|desktop\.ini|nightschool\.csv)(\/|$))/i;
const IN_FLIGHT = 3;
const MOST_LISTED = 200;
let unfinished = 0;
addEventListener("beforeunload", (event) => unfinished && event.preventDefault());

const pathOf = ({ file, folder }) => (folder ? `${folder}/${file.name}` : file.name);

/** A file in a folder takes that folder's name, once the user has seen the list. Others take `fallback()`. */
export async function withLabels(found, fallback) {
  const notes = found.filter(({ file }) => file.name === ".label");
  const named = new Map(await Promise.all(notes.map(async ({ file, folder }) => [folder, await file.text()])));
  const items = found.filter((item) => !LITTER.test(pathOf(item)));
  if (!items.length) throw new Error("There is no image among these files.");
  const loose = items.some(({ folder }) => !folder) && (await fallback());
  if (loose === undefined) return [];
  const labelled = items.map((item) => ({ ...item, label: item.folder ? (named.get(item.folder) ?? item.folder.split("/").at(-1)) : loose }));
  if (items.every(({ folder }) => !folder)) return labelled;
  const rows = [...Map.groupBy(labelled, ({ label }) => label)].map(([label, own]) => [label, own.length]);
  const content = [h("p", {}, "Each image takes the name of the folder that it is in."), table(["Label", "Images"], rows)];
  return (await ask(`Teach ${count(items.length, "image")} in ${count(rows.length, "label")}?`, content, "Teach")) ? labelled : [];
}

export async function upload(path, items) {
  const [bar, status, errors] = [h("progress", { max: items.length, value: 0 }), h("strong"), h("ul")];
  const queue = items.toReversed();
  const stop = button("Stop", () => (queue.length = 0), "quiet");
  const panel = h("div.notice.upload", {}, h("div.row.between", {}, status, stop), bar, errors);
  document.getElementById("notices").append(panel);
  const tally = { taught: 0, known: 0, failed: 0 };

  async function work() {
    for (let item; (item = queue.pop()); bar.value += 1) {
      fill(status, `Teaching ${bar.value + 1} of ${items.length}`);
      try {
        const reply = await call("POST", `${path}/samples`, { query: { label: item.label }, body: new Blob([item.file]) });
        tally[reply.samples[0].duplicate ? "known" : "taught"] += 1;
      } catch (error) {
        const other = error.problem?.conflicts?.[0].label;
        const reason = other ? `It is already taught as “${other}”.` : error.message.replace("The body", "It");
        if ((tally.failed += 1) <= MOST_LISTED) errors.append(h("li", {}, h("b", {}, pathOf(item)), " ", reason));
      }
    }
  }
  unfinished += 1;
  await Promise.all(Array.from({ length: IN_FLIGHT }, work));
  unfinished -= 1;
  fill(status, `Taught ${count(tally.taught, "image")}`, tally.known > 0 && `, ${tally.known} known`, tally.failed > 0 && `, ${tally.failed} failed`);
  bar.remove();
  stop.replaceWith(button("Close", () => panel.remove(), "quiet"));
  if (!tally.failed) setTimeout(() => panel.remove(), 4000);
}
