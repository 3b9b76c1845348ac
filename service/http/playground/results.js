// Drawing a response: probability bars, and the tree.

import { barRow, element, fill } from "./dom.js";

const MOST_BRANCHES = 40;
const ROW_HEIGHT = 2.6; // rem, as in style.css
const text = (content) => (typeof content === "string" ? content : JSON.stringify(content));
const count = (number) => number.toLocaleString("en");

const percent = (share) => `${(100 * share).toFixed(0)}%`;

export function drawAnswers({ answers, model, x_seen: seen }, { state, questions }) {
  return Object.entries(answers).map(([id, answer]) => {
    const outcomes =
      answer.type === "noul"
        ? [["yes", answer.noul], ["no", 1 - answer.noul]]
        : Object.entries(answer.probabilities).map(([name, share]) => [text(answer.legend?.[name] ?? name), share]);
    if (["choice", "set"].includes(answer.type)) outcomes.sort((left, right) => right[1] - left[1]);
    const best = outcomes.reduce((most, outcome) => (outcome[1] > most[1] ? outcome : most));
    const chosen = answer.type === "set" ? outcomes.filter(([name]) => answer.set.includes(name)) : [best];
    const notes = [
      `answered by ${answer.x_model ?? model}`,
      answer.x_escalation_error && `not escalated: ${answer.x_escalation_error}`,
      answer.x_fitted && "fitted on your labels",
      answer.x_missed_fit && `not fitted, as it differs from “${answer.x_missed_fit}”`,
      answer.x_abstain && "too unsure: pass it to a person",
    ];
    const missing = (answer.x_missing_paths ?? []).map((path) => element("p", "hint", `The text has nothing at ${path}. The model was told so.`));
    return element(
      "article",
      "card",
      element("div", "bar", element("h3", "", id), element("p", "note", notes.filter(Boolean).join(" · "))),
      element("p", "asked", text(questions[id].instructions ?? "")),
      ...missing,
      element("p", "verdict", chosen.map(([name]) => name).join(", ") || "none of them"),
      ...outcomes.map((outcome) => barRow(outcome[0], outcome[1], percent(outcome[1]), chosen.includes(outcome))),
      element("p", "note", explain(answer, outcomes, best)),
      ...drawEvidence(answer.x_evidence, state),
      ...drawSeen(seen, id),
      element("details", "note", element("summary", "", "As the API gives it"), element("pre", "", JSON.stringify(answer, null, 2))),
    );
  });
}

/** The passages, and a text with them marked in their places. */
function drawEvidence(passages, state) {
  if (!passages) return [];
  if (!passages.length) return [element("p", "note", "No one passage carries this answer.")];
  const place = ({ option, path }) => [option, path].filter(Boolean).map((name) => element("span", "note", `${name}: `));
  const quoted = passages.map((passage) => element("p", "passage", ...place(passage), element("mark", "", passage.text)));
  if (typeof state !== "string") return quoted;
  const letters = [...state]; // as the server counts them
  const marked = element("pre", "");
  let shown = 0;
  for (const { start, end, text } of passages.toSorted((left, right) => left.start - right.start)) {
    if (start >= shown) marked.append(letters.slice(shown, start).join(""), element("mark", "", text));
    shown = end;
  }
  marked.append(letters.slice(shown).join(""));
  const whole = element("details", "note whole", element("summary", "", "Show them in the text"), marked);
  whole.addEventListener("toggle", () => marked.querySelector("mark").scrollIntoView({ block: "nearest" }));
  return [...quoted, whole];
}

/** One account of how sure it is, in the bars' own figures. */
function explain(answer, outcomes, best) {
  if (answer.type === "set") return "Each option has a probability of its own. Those over 50% are chosen.";
  const sureness = best[1] >= 0.9 ? "sure" : best[1] >= 0.7 ? "fairly sure" : "unsure";
  const account = `The model is ${sureness}: it gives “${best[0]}” ${percent(best[1])}.`;
  if (answer.type === "noul") return `${account} The API's noul is the probability of yes.`;
  if (answer.type === "choice") return account;
  const scale = `“${outcomes[0][0]}” counts as 0 and “${outcomes.at(-1)[0]}” as ${outcomes.length - 1}`;
  return `${account} The API's score is ${answer.score.toFixed(2)}, the average level when ${scale}.`;
}

/** For a question that was shown a part of the state again, or whose fit was made on a part of it. */
function drawSeen(seen, id) {
  const found = Object.hasOwn(seen, id) ? seen[id] : (Object.entries(seen).find(([name]) => name.startsWith(`${id}: `))?.[1] ?? {});
  const again = "It saw the whole text, and then this again:";
  const titles = { state: "It saw only this of the text:", named: again, passages: again, options: "It saw only these options:" };
  const parts = Object.entries(found).filter(([key]) => key in titles);
  return parts.map(([key, part]) => element("div", "note seen", element("p", "", titles[key]), element("pre", "", JSON.stringify(part, null, 2))));
}

export function drawTree(tree) {
  if (!tree) return [element("p", "note", "This tree is too large to draw.")];
  const key = (kind, label, tokens) => element("p", "", element("span", `key ${kind}`), `${count(tokens)} ${label}`);
  const cost = (label, tokens, isBest) => barRow(label, tokens / tree.alone, count(tokens), isBest);
  return [
    element(
      "div",
      "card",
      element("p", "note", "Each row is a branch. Tokens, which are pieces of words, run from left to right."),
      drawBranches(tree.runs),
      key("cached", "cached, and not computed", tree.cached),
      key("shared", "computed once, shared by several prompts", tree.shared),
      key("own", "computed for one prompt", tree.computed - tree.shared),
    ),
    element(
      "div",
      "card",
      element("h3", "", "Tokens computed"),
      cost("This tree", tree.computed, true),
      cost(`One prompt at a time (${count(tree.prompts)})`, tree.alone, false),
    ),
  ];
}

/** A run goes on in its parent's row if it is the first child, and otherwise starts a row. */
function drawBranches(runs) {
  const width = Math.max(...runs.map((run) => run.start + run.tokens));
  const rows = [];
  const rowOf = [];
  runs.forEach((run, index) => {
    if (run.parent !== index - 1) rows.push([]);
    rows.at(-1).push(run);
    rowOf.push(rows.length - 1);
  });
  const drawn = rows.slice(0, MOST_BRANCHES).map((row, number) => {
    const track = element("div", "track");
    for (const run of row) {
      const bar = fill(run.cached ? "cached" : run.prompts > 1 ? "shared" : "own", run.start / width, run.tokens / width);
      bar.title = `${run.part}: ${count(run.tokens)} tokens, in ${count(run.prompts)} of the prompts`;
      track.append(bar);
    }
    if (row[0].parent !== null) {
      const stem = element("span", "stem");
      stem.style.left = `${(100 * row[0].start) / width}%`;
      stem.style.height = `${(number - rowOf[row[0].parent]) * ROW_HEIGHT}rem`;
      track.append(stem);
    }
    const name = (run) => (run.part === "question" && run.prompts === 1 ? run.questions[0] : run.part);
    const named = row.filter((run) => run.part !== "question" || run.prompts === 1);
    const label = [...new Set((named.length ? named : row).map(name))].join(" → ");
    return element("div", "branch", element("p", "", label), track);
  });
  const more = rows.length - drawn.length;
  return element("div", "rows", ...drawn, ...(more ? [element("p", "note", `and ${count(more)} more branches`)] : []));
}
