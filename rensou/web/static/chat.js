"use strict";

const [form, errorMessage, exchanges] = ["chat-form", "error", "exchanges"].map((id) => document.getElementById(id));
const [input, sendButton] = form.elements;

function renderReply(reply) {
  return createElement(
    "li", { class: "card reply" },
    createTextElement("h3", "model", reply.model),
    createElement("p", { class: "role" }, reply.description),
    createTextElement("p", "speech", reply.text),
  );
}

function renderDetailCard(reply, caption, ...content) {
  const header = createElement(
    "header", {},
    createTextElement("h3", "model", reply.model),
    createElement("p", { class: "role" }, caption),
  );
  return createElement("section", { class: "card detail" }, header, ...content);
}

function renderFrame(frame) {
  const label = `${frame.title}, ${formatTime(frame.time)}`;
  const image = frame.thumbnail_url && createElement("img", { src: frame.thumbnail_url + location.search, alt: label });
  if (image) image.addEventListener("error", () => image.remove());
  const cosine = createElement("span", { class: "cosine" }, frame.cosine.toFixed(3));
  return createElement("li", { class: "frame", title: label }, image, cosine);
}

function renderAssociations(reply) {
  const columns = reply.associations.map(({ word, frames }) =>
    createElement(
      "li", {},
      createTextElement("p", "word", word, detectLanguage(reply.text)),
      createElement("ol", { class: "frames" }, frames.map(renderFrame)),
      frames.length > 0 &&
        createElement(
          "p", { class: "origin" },
          createTextElement("span", null, frames[0].title),
          createElement("time", {}, formatTime(frames[0].time)),
        ),
    ),
  );
  const caption = "For each word, the training frames nearest to the predicted visual vector, with cosine similarities";
  return renderDetailCard(reply, caption, createElement("ol", { class: "associations" }, columns));
}

function renderFeatures(features) {
  const renderCells = (tag, values) => values.map((value) => createElement(tag, { class: "numeric" }, value));
  const renderRow = ({ name, value, weight }) =>
    createElement(
      "tr", {},
      createElement("td", {}, name),
      renderCells("td", [value, weight, value * weight].map((number) => number.toFixed(3))),
    );
  const score = features.reduce((sum, { value, weight }) => sum + value * weight, 0);
  const header = createElement("tr", {}, createElement("th", {}, "Feature"), renderCells("th", ["Value", "Weight", "Score"]));
  return createElement(
    "details", {},
    createElement("summary", {}, `Score ${score.toFixed(3)}`),
    createElement("table", {}, header, features.map(renderRow)),
  );
}

function renderExplanation(reply) {
  const { phrases, features } = reply.explanation;
  const language = detectLanguage(reply.text);
  const phrasePairs = phrases.map(({ source, target }) =>
    createElement(
      "li", {},
      Object.entries({ source, target }).map(([side, tokens]) => createTextElement("p", side, tokens.join(" "), language)),
    ),
  );
  const caption = reply.stage === "retrieval"
    ? "The nearest training utterance, above its response"
    : "Each source phrase of the utterance, above its target phrase";
  const phraseList = createElement("ol", { class: "phrases" }, phrasePairs);
  return renderDetailCard(reply, caption, phraseList, features.length > 0 && renderFeatures(features));
}

function renderExchange(utterance, replies) {
  const explanations = replies.filter((reply) => reply.explanation?.phrases.length).map(renderExplanation);
  return createElement(
    "article", { class: "exchange" },
    createElement(
      "header", {},
      createElement("p", { class: "eyebrow" }, "Utterance"),
      createTextElement("h2", "utterance", utterance),
    ),
    createElement("ul", { class: "replies" }, replies.map(renderReply)),
    replies.filter((reply) => reply.associations.length).map(renderAssociations),
    createElement("div", { class: "explanations" }, explanations),
  );
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (sendButton.disabled) return;
  const utterance = input.value;
  sendButton.disabled = true;
  errorMessage.textContent = "";
  try {
    if ([...utterance].length > form.dataset.maxLength) throw new Error(form.dataset.lengthError);
    const { replies } = await postJson("api/reply", { utterance });
    exchanges.prepend(renderExchange(utterance, replies));
    document.querySelectorAll("#welcome, #examples").forEach((node) => (node.hidden = true));
    if (input.value === utterance) input.value = "";
  } catch (error) {
    errorMessage.textContent = error.message;
  } finally {
    sendButton.disabled = false;
  }
});

for (const example of document.querySelectorAll("#examples button")) {
  example.lang = detectLanguage(example.textContent) ?? "";
  example.addEventListener("click", () => {
    input.value = example.textContent;
    form.requestSubmit();
  });
}
