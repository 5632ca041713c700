"use strict";

const SAVE_TIMEOUT_MS = 30_000;

const getElement = (id) => document.getElementById(id);
const nameField = document.querySelector("#join input");
const rows = [...document.querySelectorAll(".criteria li")];
const answerButtons = rows.map((row) => [...row.querySelectorAll("button")]);
const drafts = new Map(); // incomplete answers, by position

// sessionStorage is per tab, so the next judge on the same computer is prompted for a name.
let judge = sessionStorage.getItem("judge");
let view = null;
let values = [];
let cursor = 0;
let isRequestPending = false;

const isVisible = (screen) => !getElement(screen).hidden;
const isComplete = () => !values.includes(null);
const hasUnsavedAnswers = () => isVisible("task") && values.some((value, index) => value !== (view.values?.[index] ?? null));

function showScreen(id) {
  for (const screen of ["join", "task", "overview", "end"]) getElement(screen).hidden = screen !== id;
  getElement("judge-info").hidden = id === "join";
  (id === "join" ? nameField : getElement(id)).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function renderAnswers() {
  rows.forEach((row, index) => {
    if (index === cursor) row.setAttribute("aria-current", "true");
    else row.removeAttribute("aria-current");
    answerButtons[index].forEach((button, value) => button.setAttribute("aria-pressed", value === values[index]));
  });
  getElement("save").disabled = !isComplete();
  getElement("save").textContent = "Save and go on";
  getElement("save-status").textContent = hasUnsavedAnswers() ? "Not saved" : view.values ? "Saved" : "";
  getElement("save-status").classList.toggle("unsaved", hasUnsavedAnswers());
}

function renderView(nextView) {
  if (nextView.study_token !== view?.study_token) drafts.clear();
  view = nextView;
  values = [...(view.values ?? drafts.get(view.position) ?? rows.map(() => null))];
  cursor = Math.max(values.indexOf(null), 0);
  sessionStorage.setItem("judge", judge);
  getElement("name").replaceChildren(createTextElement("span", null, judge));
  getElement("total").textContent = formatNumber(view.question_count);
  getElement("count").textContent = `Reply ${formatNumber(view.position + 1)} of ${formatNumber(view.question_count)}`;
  Object.assign(document.querySelector("progress"), { max: view.question_count, value: view.rated_count });
  for (const side of ["utterance", "reply"]) getElement(side).replaceChildren(createTextElement("p", "speech", view[side] ?? ""));
  getElement("previous").disabled = view.position === 0;
  getElement("next").disabled = view.position >= view.question_count - 1;
  showScreen(view.position < view.question_count ? "task" : "end");
  renderAnswers();
}

function renderOverview(questions) {
  const renderQuestion = ({ utterance, reply, values: savedValues }, position) => {
    const button = createElement(
      "button", { type: "button", "aria-current": position === view.position ? "true" : null },
      createElement("span", { class: "numeric muted" }, formatNumber(position + 1)),
      createElement("span", { class: "texts" }, createTextElement("span", "muted", utterance), createTextElement("span", null, reply)),
      createElement("span", { class: savedValues ? "numeric" : "unsaved" }, savedValues?.join(" ") ?? "Not rated"),
    );
    button.addEventListener("click", () => showPosition(position));
    return createElement("li", {}, button);
  };
  const list = document.querySelector("#overview ol");
  list.replaceChildren();
  questions.forEach((question, position) => list.append(renderQuestion(question, position)));
  const ratedCount = questions.filter((question) => question.values).length;
  getElement("overview-count").textContent = `${formatNumber(ratedCount)} of ${formatNumber(questions.length)} rated`;
  showScreen("overview");
  list.querySelector("[aria-current]")?.focus();
}

/** Run `action` unless another is pending. On failure the answers are kept, so that it can be retried. */
async function runExclusively(action) {
  if (isRequestPending) return;
  isRequestPending = true;
  document.querySelector("main").setAttribute("aria-busy", "true");
  getElement("error").textContent = "";
  try {
    await action();
  } catch (error) {
    getElement("error").textContent = error.message;
    if (!view) showScreen("join");
  } finally {
    isRequestPending = false;
    document.querySelector("main").removeAttribute("aria-busy");
    if (view) renderAnswers();
  }
}

/** Store the current answers, and return the view of the next unrated reply. */
async function postRating() {
  getElement("save-status").textContent = getElement("save").textContent = "Saving…";
  const body = { judge, study_token: view.study_token, position: view.position, values };
  const nextView = await postJson("api/rate", body, AbortSignal.timeout(SAVE_TIMEOUT_MS));
  view.values = [...values];
  return nextView;
}

/** Save complete answers, or keep incomplete ones as a draft, and then run `action`. */
function leaveReply(action) {
  return runExclusively(async () => {
    if (hasUnsavedAnswers() && isComplete()) await postRating();
    else if (hasUnsavedAnswers()) drafts.set(view.position, values);
    await action();
  });
}

/** Show the reply at `position`, or by default the first unrated one. */
function showPosition(position = null) {
  return leaveReply(async () => renderView(await postJson("api/view", { judge, position })));
}

function showOverview() {
  return leaveReply(async () => renderOverview((await postJson("api/overview", { judge })).questions));
}

function saveRating() {
  if (isComplete()) runExclusively(async () => renderView(await postRating()));
  else moveCursor(values.indexOf(null) - cursor);
}

function selectAnswer(index, value) {
  if (isRequestPending) return;
  values[index] = value;
  cursor = index + 1;
  renderAnswers();
}

function moveCursor(step) {
  cursor = Math.max(0, Math.min(rows.length - 1, cursor + step));
  renderAnswers();
}

function navigateReplies(step) {
  const position = view.position + step;
  if (position >= 0 && position < view.question_count) showPosition(position);
}

const keyHandlers = {
  Enter: saveRating,
  ArrowUp: () => moveCursor(-1),
  Backspace: () => moveCursor(-1),
  ArrowDown: () => moveCursor(1),
  ArrowLeft: () => navigateReplies(-1),
  ArrowRight: () => navigateReplies(1),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (isVisible("overview") && event.key === "Escape") getElement("close-overview").click();
  if (!isVisible("task") && !(isVisible("end") && event.key === "ArrowLeft")) return;
  if (event.key === "Enter" && event.target.matches("button:not(.answers button)")) return;
  // Fall back to `event.code`: with an input method or a French layout, `event.key` is not the digit.
  const digit = /^\d$/.test(event.key) ? event.key : /^Digit(\d)$/.exec(event.code)?.[1];
  const isAnswer = digit !== undefined && cursor < rows.length && digit < answerButtons[cursor].length;
  if (!isAnswer && !Object.hasOwn(keyHandlers, event.key)) return;
  event.preventDefault();
  if (event.repeat || isRequestPending) return;
  if (isAnswer) {
    // Remove the focus from any button, so that Enter does not activate it and override this answer.
    getElement("task").focus({ preventScroll: true });
    selectAnswer(cursor, Number(digit));
    return;
  }
  if (event.key === "Enter" && event.target.matches(".answers button")) event.target.click();
  keyHandlers[event.key]();
});

answerButtons.forEach((buttons, index) =>
  buttons.forEach((button, value) => button.addEventListener("click", () => selectAnswer(index, value))),
);
getElement("save").addEventListener("click", saveRating);
getElement("previous").addEventListener("click", () => navigateReplies(-1));
getElement("next").addEventListener("click", () => navigateReplies(1));
getElement("close-overview").addEventListener("click", () => showPosition(view.position));
document.querySelectorAll(".show-overview").forEach((button) => button.addEventListener("click", showOverview));

document.querySelector("#join form").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isRequestPending) return;
  const startButton = event.target.querySelector("button");
  judge = nameField.value.trim();
  startButton.textContent = "Preparing…";
  await showPosition();
  startButton.textContent = "Start";
});

getElement("sign-out").addEventListener("click", () =>
  leaveReply(() => {
    sessionStorage.removeItem("judge");
    [judge, view, nameField.value] = [null, null, ""];
    showScreen("join");
  }),
);

addEventListener("beforeunload", (event) => hasUnsavedAnswers() && event.preventDefault());

if (judge) showPosition();
else showScreen("join");
