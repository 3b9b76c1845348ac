// The request's editor: a state, and questions in a form or as JSON.

import { byId } from "./dom.js";

const HINTS = { choice: "Options, one a line, as name or name: description", score: "Levels, one a line, lowest first" };

export function addQuestion(id = `q${byId("questions").children.length + 1}`, question = { type: "noul" }) {
  const card = byId("question").content.firstElementChild.cloneNode(true);
  const fields = card.elements;
  const refresh = () => {
    card.querySelector(".criteria").hidden = fields.type.value === "noul";
    card.querySelector(".criteria span").textContent = HINTS[fields.type.value] ?? "";
    card.ariaLabel = `Question ${fields.id.value}`;
  };
  for (const [name, value] of Object.entries(toFields(id, question))) fields[name].value = value;
  card.addEventListener("input", refresh);
  fields.remove.addEventListener("click", () => {
    card.remove();
    byId("add").focus();
  });
  refresh();
  byId("questions").append(card);
  return fields;
}

export function load({ state, questions }) {
  byId("state-is-json").checked = typeof state !== "string";
  byId("state").value = typeof state === "string" ? state : JSON.stringify(state, null, 2);
  byId("json").value = JSON.stringify(questions, null, 2);
  showInForm(questions);
}

/** Follows the "Edit as JSON" box. Throws, and stays as it was, rather than lose part of a question. */
export function switchView() {
  const box = byId("as-json");
  try {
    if (box.checked) byId("json").value = JSON.stringify(fromForm(), null, 2);
    else showInForm(parse(byId("json").value, "The questions are"));
  } catch (error) {
    box.checked = !box.checked;
    throw error;
  }
  byId("form").hidden = box.checked;
  byId("json").hidden = !box.checked;
}

/** Typed JSON is sent as it is, since parsing it would round long numbers and reorder keys. */
export function requestBody() {
  const checked = (text, what) => (parse(text, what), text.trim());
  const text = byId("state").value;
  const state = byId("state-is-json").checked ? checked(text, "The state is") : JSON.stringify(text);
  const questions = byId("as-json").checked ? checked(byId("json").value, "The questions are") : JSON.stringify(fromForm(), null, 2);
  return `{"model": "jev-latest",\n"state": ${state},\n"questions": ${questions}}`;
}

function parse(text, what) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${what} not valid JSON: ${error.message}`);
  }
}

function showInForm(questions) {
  const same = (left, right) => JSON.stringify(Object.entries(left).sort()) === JSON.stringify(Object.entries(right).sort());
  const entries = Object.entries(questions ?? {});
  for (const [id, question] of entries) {
    if (!["noul", "choice", "score"].includes(question?.type) || !same(fromFields(toFields(id, question)), question)) {
      throw new Error(`Question “${id}” holds something that the form cannot show. Keep editing it as JSON.`);
    }
  }
  byId("questions").replaceChildren();
  for (const [id, question] of entries) addQuestion(id, question);
}

function fromForm() {
  const entries = [...byId("questions").children].map(({ elements: own }) => [
    own.id.value,
    fromFields({ type: own.type.value, instructions: own.instructions.value, criteria: own.criteria.value }),
  ]);
  return unique(entries, "Two questions have the id");
}

function toFields(id, { type, instructions = "", criteria = [] }) {
  const options = Object.entries(criteria ?? {}).map(([name, text]) => (type === "score" ? text : text ? `${name}: ${text}` : name));
  return { id, type, instructions: String(instructions).replace(/[\r\n]/g, " "), criteria: options.join("\n") };
}

function fromFields({ type, instructions, criteria }) {
  const question = instructions.trim() ? { type, instructions } : { type };
  const lines = criteria.split("\n").map((line) => line.trim()).filter(Boolean);
  const option = (line) => line.match(/^(.*?): +(.*)$/)?.slice(1) ?? [line, null];
  if (type === "choice") question.criteria = unique(lines.map(option), "Two options are named");
  if (type === "score") question.criteria = lines;
  return question;
}

function unique(entries, complaint) {
  const twice = entries.find(([key], index) => entries.findIndex(([other]) => other === key) < index);
  if (twice) throw new Error(`${complaint} “${twice[0]}”.`);
  return Object.fromEntries(entries);
}
