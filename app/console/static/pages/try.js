import { call, listAll, session } from "../api.js";
import { askLabel, button, card, copyable, empty, fill, h, notify, pause, percent, reporting } from "../dom.js";
import { chooser, openWebcam, takeDropsAndPastes } from "../inputs.js";
import { showBlob, thumbnail } from "../thumbnails.js";

const FRAME_MILLISECONDS = 250;

function snippets(path) {
  const url = new URL(`v1/${path}/predict`, location).href;
  const curl = `curl -H "Authorization: Bearer $NIGHTSCHOOL_KEY" \\\n  -F image=@photo.jpg \\\n  '${url.replaceAll("'", "%27")}'`;
  const python = `import os, httpx

key = os.environ["NIGHTSCHOOL_KEY"]
with open("photo.jpg", "rb") as photo:
    reply = httpx.post(
        ${JSON.stringify(url)},
        headers={"Authorization": f"Bearer {key}"},
        files={"image": photo},
    )
print(reply.raise_for_status().json()["predictions"][0]["label"])`;
  return h("details.card", {}, h("summary", {}, "Call it from your code"), h("div.pair.wide", {}, copyable("curl", curl), copyable("Python", python)));
}

export default function tryOut({ name, path, signal }) {
  const stage = h("div.stage");
  const result = h("section.card.stack", { "aria-label": "Answer" }, empty("Show it an image", h("p", {}, "The answer appears here. Nothing is stored unless you correct it.")));
  let [webcam, latest, shown] = [null, 0, null];

  async function predict(file) {
    const turn = (latest += 1);
    try {
      const reply = await call("POST", `${path}/predict`, { body: new Blob([file]), signal });
      if (turn === latest) showAnswer(file, reply.predictions[0], reply.version);
    } catch (error) {
      stopWebcam();
      if (error.name === "AbortError" || turn !== latest) return;
      const advice = error.status === 409 ? h("a", { href: `#/c/${name}/teach` }, "Teach it a few images first") : error.message.replace("The body", file.name);
      fill(result, empty("No answer", h("p", { role: "alert" }, advice)));
    }
  }

  async function correct(file, label) {
    if (!label) return;
    await call("POST", `${path}/samples`, { query: { label, on_conflict: session.may("curate") ? "relabel" : null }, body: new Blob([file]) });
    notify(`Taught as “${label}”.`);
    await predict(file);
  }

  function showAnswer(file, answer, version) {
    // A live answer changes under the pointer, so a correction needs a still picture.
    const mayCorrect = session.may("teach") && !webcam;
    const bar = ({ label, confidence }) => {
      const teach = mayCorrect && Object.assign(button("It’s this", () => correct(file, label), "quiet"), { ariaLabel: `Teach as ${label}` });
      return h("li", {}, h("span", {}, label), h("progress", { value: confidence, "aria-label": label }), h("b", {}, percent(confidence)), teach);
    };
    const other = async () => {
      const known = session.may("curate") ? await listAll(`${path}/labels`, signal) : [];
      await correct(file, await askLabel("What does it show?", known.map((label) => label.name), "Teach"));
    };
    const pictures = new Map(answer.neighbors.map(({ sample_id: id }) => [id, shown?.get(id) ?? (session.may("curate") && thumbnail(path, id))]));
    shown = pictures;
    const neighbor = ({ sample_id: id, label }) => h("figure", {}, pictures.get(id), h("figcaption", {}, label));
    fill(
      result,
      h(`h2.answer.${answer.label == null ? "unknown" : "known"}`, { "aria-live": webcam ? "off" : "polite" }, answer.label ?? "Unknown"),
      h("small", {}, answer.label == null ? "It looks like nothing taught. The closest labels:" : `${percent(answer.confidence)} confident`, ` · version ${version}`),
      h("ul.bars", {}, answer.candidates.map(bar)),
      mayCorrect && h("div.row", {}, button("It’s something else", other)),
      h("h3", {}, "Nearest samples"),
      h("div.neighbors", {}, answer.neighbors.map(neighbor)),
    );
  }

  function stopWebcam() {
    webcam?.close();
    webcam = null;
    toggle.textContent = "Live webcam";
  }

  function take([{ file }]) {
    stopWebcam();
    fill(stage, showBlob(h("img", { alt: file.name }), file));
    return predict(file);
  }

  const toggle = button("Live webcam", async () => {
    if (webcam) return take([{ file: await webcam.frame() }]);
    const own = (webcam = await openWebcam(signal));
    fill(stage, own.video);
    toggle.textContent = "Freeze";
    reporting(async () => {
      while (webcam === own && !signal.aborted) {
        const frame = !document.hidden && (await own.frame());
        await Promise.all([frame && webcam === own && predict(frame), pause(FRAME_MILLISECONDS)]);
      }
    })();
  });

  takeDropsAndPastes(take, signal);
  const dropzone = h("div.dropzone.tall", {}, stage, h("p", {}, "Drop or paste an image here."), h("div.row", {}, chooser("Choose an image", take), toggle));
  return h("div.stack", {}, h("div.pair.wide", {}, card(null, dropzone), result), snippets(path));
}
