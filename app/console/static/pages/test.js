// How versions do on the test samples, and the strictness that meets a goal.

import { call, listAll, plain, waitFor } from "../api.js";
import { button, card, count, empty, field, figure, form, h, notify, part, percent, select, shown, table } from "../dom.js";
import { mistakePictures, samplePicture } from "../pictures.js";
import { addressOf, change, useLoad } from "../state.js";
import { useState } from "../vendor/hooks.js";

const MOST_PICTURES = 12;
const MOST_LABELS = 8;
const VERDICTS = { better: "is clearly better than", worse: "is clearly worse than", unclear: "is not clearly better or worse than" };

const useJudged = (address, query) => useLoad(JSON.stringify([address, query]), (signal) => waitFor(address, { query, signal }), { every: null });

function Evaluation({ path, number }) {
  return shown(useJudged(`admin/${path}/versions/${number}/evaluation`), (found) => {
    const weakest = found.labels.filter((label) => label.count && label.recall < 1).sort((a, b) => a.recall - b.recall).slice(0, MOST_LABELS);
    const rows = weakest.map((label) => [label.label, `${Math.round(label.recall * label.count)} of ${label.count}`]);
    return [
      h(
        "div.figures",
        {},
        figure(`${Math.round(found.accuracy * found.count)} of ${found.count}`, `right. On more such photos, expect ${found.interval.map(percent).join(" to ")}.`),
        figure(found.unknown.toLocaleString(), "called unknown"),
      ),
      found.like_taught > 0 && h("small", {}, `Near-copies of taught photos make it look better than it is. There are ${found.like_taught}.`),
      rows.length > 0 && table(["Weakest labels", "Right"], rows),
      found.mistakes.length > 0 && part("Its surest mistakes", mistakePictures(path, found.mistakes.slice(0, MOST_PICTURES))),
    ];
  });
}

function Comparison({ path, numbers: [own, other] }) {
  const only = (number, ids) =>
    part(`Only version ${number} gets ${count(ids.length, "photo")} right`, h("div.grid.small", {}, ids.slice(0, MOST_PICTURES).map((id) => samplePicture(path, id))));
  return shown(useJudged(`admin/${path}/versions/${other}/comparison`, { other: own }), (found) =>
    card(`Version ${other} ${VERDICTS[found.verdict]} version ${own}`, h("div.pair.wide", {}, only(own, found.only_other_right), only(other, found.only_right))),
  );
}

function Goal({ path, classifier, labels }) {
  const [[kind, found], setState] = useState(["wrong"]);
  const find = async ({ share, label }) => {
    const query = kind === "wrong" ? { most_wrong: share / 100 } : { least_caught: share / 100, label };
    const threshold = await waitFor(`admin/${path}/versions/${classifier.version}/threshold`, { query });
    setState((now) => (now[0] === kind ? [kind, threshold] : now));
  };
  const apply = async () => {
    await change(() => call("PATCH", path, { json: { strictness: found.strictness } }));
    notify("The strictness is saved.");
  };
  const kinds = [["wrong", "Few wrong answers"], ["caught", "Catch nearly all of one label"]];
  const share = h("input", { key: kind, name: "share", type: "number", min: 0.01, max: 99.99, step: "any", required: true, defaultValue: kind === "wrong" ? 5 : 95 });
  return form(
    "form.card.stack",
    find,
    h("h2", {}, "Set the strictness from a goal"),
    h(
      "div.fields",
      {},
      field("Goal", select("kind", kinds, kind, { onchange: (event) => setState([event.target.value]) })),
      kind === "caught" && field("Label", select("label", labels.filter((label) => label.test_count).map(({ name }) => [name, name]))),
      field(kind === "wrong" ? "At most this per cent wrong" : "At least this per cent caught", share),
    ),
    found && h("p", { role: "status" }, plain(found.reason)),
    h("div.row", {}, h("button.plain", {}, "Find it"), found?.strictness != null && button("Use this strictness", apply, "primary")),
  );
}

export default function Test({ name, path }) {
  const [chosen, setChosen] = useState([]);
  const loaded = useLoad("test", (signal) => Promise.all([call("GET", path, { signal }), listAll(`admin/${path}/versions`, signal), listAll(`${path}/labels`, signal)]));
  return shown(loaded, ([classifier, versions, labels]) => {
    if (!classifier.test_count) {
      const link = h("a", { href: addressOf("c", name, "teach", ...(labels.length ? [labels[0].name, "test"] : [])) }, "Add test photos");
      return card(null, empty("No test photos yet", h("p", {}, "Photos from another day, which it never learns from, show how good it really is."), link));
    }
    const others = versions.filter((version) => !version.active).map((version) => version.number);
    const usual = [classifier.version, ...others.slice(0, 1)];
    const numbers = usual.map((number, side) => (versions.some((version) => version.number === chosen[side]) ? chosen[side] : number));
    const options = versions.map(({ number, active }) => [number, `Version ${number}${active ? ", in use" : ""}`]);
    const key = `${classifier.sample_count} ${classifier.test_count} ${classifier.strictness}`; // on which the results depend
    const column = (number, side) => {
      const onchange = (event) => setChosen(numbers.with(side, Number(event.target.value)));
      return card(null, select("version", options, number, { "aria-label": side ? "Second version" : "First version", onchange }), h(Evaluation, { key, path, number }));
    };
    return h(
      "div.stack",
      {},
      h(numbers.length > 1 ? "div.pair.wide" : "div", {}, numbers.map(column)),
      new Set(numbers).size > 1 && h(Comparison, { key, path, numbers }),
      h(Goal, { key: classifier.version, path, classifier, labels }),
    );
  });
}
