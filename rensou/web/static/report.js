"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const recordings = data.recordings.map(
  ([id, file, title, channel, language, genre, split, seconds, turnCount, pairCount, findingRows, programmeRows]) => ({
    id, file, channel, language, split, seconds, turnCount, pairCount,
    title: title ?? file,
    genre: genre ?? "unknown",
    findings: findingRows.map(([topic, isWarning, text]) => ({ topic, isWarning, text })),
    programmes: programmeRows.map(([start, title, genre, relevance]) => ({ start, title, genre: genre ?? "unknown", relevance })),
    sampledCount: 0,
  }),
);
const recordingsById = new Map(recordings.map((recording) => [recording.id, recording]));
data.pairs.forEach((pair) => recordingsById.get(pair.recording_id).sampledCount++);
const totalPairCount = data.pair_counts.reduce((sum, [, count]) => sum + count, 0);
const searchesBySection = new Map(); // the function that applies a section's filters, by section element

/** Normalise `text` so that search ignores character width, letter case and the hiragana/katakana distinction. */
function normaliseForSearch(text) {
  const toHiragana = (character) => String.fromCharCode(character.charCodeAt(0) - 0x60);
  return text.normalize("NFKC").toLowerCase().replace(/[ァ-ヶ]/g, toHiragana).replaceAll("~", "〜");
}

/** Split `text` into strings and <mark> elements, one for each range that matches any of `terms`. */
function highlightTerms(text, terms) {
  const characters = [...text];
  // Maps each offset in `normalised` to an index in `characters`.
  const sourceIndices = characters.flatMap((character, index) => Array(normaliseForSearch(character).length).fill(index));
  const normalised = characters.map(normaliseForSearch).join("");
  const markedIndices = new Set();
  for (const term of terms) {
    for (let offset = normalised.indexOf(term); offset >= 0; offset = normalised.indexOf(term, offset + 1)) {
      sourceIndices.slice(offset, offset + term.length).forEach((index) => markedIndices.add(index));
    }
  }
  const spans = [];
  characters.forEach((character, index) => {
    const isMarked = markedIndices.has(index);
    if (isMarked !== spans.at(-1)?.isMarked) spans.push({ text: "", isMarked });
    spans.at(-1).text += character;
  });
  return spans.map((span) => (span.isMarked ? createElement("mark", {}, span.text) : span.text));
}

const getFilterControls = (section) => [...section.querySelectorAll(".filters > *")];

/** Store the filters in the history entry. The browser's own form restoration would not apply them. */
function saveFilters() {
  history.replaceState(getFilterControls(document).map((control) => control.value), "");
}

function restoreFilters() {
  if (!history.state) return saveFilters(); // a new entry, such as a link to a section
  getFilterControls(document).forEach((control, index) => (control.value = history.state[index] ?? ""));
  searchesBySection.forEach((runSearch) => runSearch());
}

/** Render `items` into `section` as a paginated list with text search, and one of `filters` for each menu. */
function initSearchableList(section, items, { pageSize, getSearchTexts, renderItem, filters = [], getId, formatStatus }) {
  const [input, list, status, moreButton] = ["input", ".list", "[role=status]", ".more button"].map(
    (selector) => section.querySelector(selector),
  );
  const menus = [...section.querySelectorAll("select")];
  let [searchIndex, matches, terms, appliedValues] = [null, [], [], null];

  function appendPage() {
    const offset = list.childElementCount;
    list.append(...matches.slice(offset, offset + pageSize).map((item) => renderItem(item, terms)));
    moreButton.hidden = list.childElementCount === matches.length;
    const summary = `Showing ${formatNumber(list.childElementCount)} of ${formatNumber(matches.length)}`;
    status.textContent = formatStatus?.(summary, matches.length) ?? (matches.length ? summary : items.length ? "Nothing matches." : "");
  }

  function runSearch() {
    const values = JSON.stringify(getFilterControls(section).map((control) => control.value));
    if (values === appliedValues) return;
    appliedValues = values;
    terms = normaliseForSearch(input.value).split(/\s+/).filter(Boolean);
    if (terms.length) searchIndex ??= items.map((item) => normaliseForSearch(getSearchTexts(item).join("\n")));
    matches = items.filter(
      (item, index) =>
        terms.every((term) => searchIndex[index].includes(term) || term === getId?.(item)) &&
        menus.every((menu, menuIndex) => !menu.value || filters[menuIndex](item, menu.value)),
    );
    list.replaceChildren();
    appendPage();
  }

  section.addEventListener("input", () => {
    runSearch();
    saveFilters();
  });
  moreButton.addEventListener("click", appendPage);
  searchesBySection.set(section, runSearch);
  runSearch();
}

/** Return a button, and the `rensou clip` command that it reveals. Without `turn`, it cuts the first pair. */
function createClipControls(recordingId, turn = null) {
  const name = data.dataset.replace(/^-/, "./-");
  const quotedName = /^[\w@%+=:,./-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
  const command = createElement(
    "code", { class: "command", hidden: "" },
    `rensou clip ${quotedName} --recording ${recordingId}${turn === null ? "" : ` --turn ${turn}`}`,
  );
  const button = createElement("button", { type: "button", class: "link", "aria-expanded": "false" }, "Clip");
  button.addEventListener("click", () => {
    command.hidden = !command.hidden;
    button.setAttribute("aria-expanded", !command.hidden);
  });
  return [button, command];
}

function renderRecordingLinks(recording) {
  const label = `${formatNumber(recording.sampledCount)} ${recording.sampledCount === 1 ? "pair" : "pairs"} below`;
  const link = recording.sampledCount > 0 && createElement("a", { href: "#pairs" }, label);
  if (link) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const section = document.getElementById("pairs");
      history.pushState(null, "", "#pairs");
      getFilterControls(section).forEach((control) => (control.value = control.matches("input") ? recording.id : ""));
      section.dispatchEvent(new Event("input"));
      section.scrollIntoView();
    });
  }
  return createElement("p", { class: "links" }, link, createClipControls(recording.id));
}

const formatRelevance = (relevance) => relevance !== null && `relevance ${relevance.toFixed(2)}`;

function renderProgrammes({ programmes, language }) {
  if (programmes.length === 1) return createElement("p", { class: "file" }, formatRelevance(programmes[0].relevance));
  const renderProgramme = ({ start, title, genre, relevance }) =>
    createElement(
      "li", {},
      createElement("time", { class: "numeric" }, formatTime(start)),
      createTextElement("span", null, [title ?? "Untitled", genre, formatRelevance(relevance)].filter(Boolean).join(" · "), language),
    );
  return createElement("ol", { class: "programmes" }, programmes.map(renderProgramme));
}

function getWarnings(recording) {
  return recording.findings.filter((finding) => finding.isWarning);
}

function renderRecording(recording) {
  const renderCell = (label, text, className) => createElement("td", { "data-label": label, class: className }, text);
  const findings = recording.findings.map(({ isWarning, text }) =>
    createElement("li", { class: isWarning ? "warning" : "note" }, text),
  );
  const source = [recording.channel, recording.file].filter(Boolean).join(" · ");
  return createElement(
    "tr", {},
    createElement(
      "td", {},
      createTextElement("p", "title", recording.title, recording.language),
      createTextElement("p", "file", source),
      renderProgrammes(recording),
    ),
    renderCell("Genre", recording.genre),
    renderCell("Split", recording.split),
    renderCell("Length", formatTime(recording.seconds), "numeric"),
    renderCell("Turns", formatNumber(recording.turnCount), "numeric"),
    renderCell("Pairs", formatNumber(recording.pairCount), "numeric"),
    createElement(
      "td", {},
      createElement("ul", { class: "findings" }, findings.length ? findings : createElement("li", { class: "good" }, "Good")),
      recording.pairCount > 0 && renderRecordingLinks(recording),
    ),
  );
}

function renderTurn(turn, role, language, terms) {
  const images = turn.frames.map(([seconds, webp]) => {
    const time = formatTime(seconds);
    return createElement("img", { src: `data:image/webp;base64,${webp}`, alt: `The screen at ${time}`, title: time });
  });
  return createElement(
    "div", {},
    images.length > 0 && createElement("div", { class: "thumbnails" }, images),
    createElement(
      "p", { class: "turn-header" },
      createElement("span", { class: "eyebrow" }, role),
      createElement("time", { class: "muted" }, formatTime(turn.start)),
      turn.speaker && createTextElement("span", "speaker", turn.speaker, language),
    ),
    createElement(
      "p", { class: "speech", lang: detectLanguage(turn.text, language), dir: "auto" },
      highlightTerms(turn.text, terms),
    ),
  );
}

function getPairTitle(pair) {
  const recording = recordingsById.get(pair.recording_id);
  return recording.programmes[pair.programme]?.title ?? recording.file;
}

function formatSpeakerChange({ speaker_changed: isChanged, speaker_change_probability: probability }) {
  if (isChanged !== null) return isChanged ? "speaker changed" : "same speaker";
  return probability !== null && `speaker change ${probability.toFixed(2)}`;
}

function renderPair(pair, terms) {
  const { language, split } = recordingsById.get(pair.recording_id);
  const [button, command] = createClipControls(pair.recording_id, pair.turn);
  const labels = [pair.genre, pair.kind, split, `pair ${pair.index}`, formatSpeakerChange(pair), formatRelevance(pair.relevance)];
  const metadata = createElement("span", {}, labels.filter(Boolean).join(" · "));
  const turns = pair.turns.map((turn, index) => renderTurn(turn, index ? "Response" : "Utterance", language, terms));
  return createElement(
    "li", { class: "card pair" },
    createElement("header", {}, createTextElement("span", "title", getPairTitle(pair), language), metadata, button),
    command,
    createElement("div", { class: "turns" }, turns),
  );
}

const sortedRecordings = [...recordings].sort((left, right) => getWarnings(right).length - getWarnings(left).length);
initSearchableList(document.getElementById("recordings"), sortedRecordings, {
  pageSize: 10,
  getSearchTexts: ({ id, file, title, channel, genre, split, findings, programmes }) =>
    [id, file, title, channel, genre, split, ...findings.map(({ text }) => text), ...programmes.flatMap((programme) => [programme.title, programme.genre])],
  filters: [(recording, topic) => getWarnings(recording).some((finding) => finding.topic === topic)],
  renderItem: renderRecording,
});

if (data.unused.length) {
  initSearchableList(document.getElementById("unused"), data.unused, {
    pageSize: 5,
    getSearchTexts: (row) => row,
    renderItem: ([file, reason, cause]) =>
      createElement(
        "li", {},
        createTextElement("p", "title", file),
        createElement("p", { class: "muted" }, cause || reason.replace("_", " ")),
      ),
  });
}

const genres = data.pair_counts.map(([genre]) => genre).sort();
document.querySelector("#pairs select").append(...genres.map((genre) => createElement("option", { value: genre }, genre)));
initSearchableList(document.getElementById("pairs"), data.pairs, {
  pageSize: 20,
  getSearchTexts: (pair) => [...pair.turns.flatMap((turn) => [turn.text, turn.speaker]), getPairTitle(pair), pair.kind],
  getId: (pair) => pair.recording_id,
  filters: [
    (pair, genre) => pair.genre === genre,
    ({ speaker_change_probability: probability }, choice) =>
      probability !== null && (choice === "likely" ? probability >= 0.8 : probability < 0.2),
  ],
  formatStatus: (summary, matchCount) => {
    if (data.pairs.length === totalPairCount) return null;
    const [sampleSize, otherCount] = [data.pairs.length, totalPairCount - data.pairs.length].map(formatNumber);
    if (matchCount) return `${summary} in the sample`;
    return `No match among the ${sampleSize} sampled pairs. The dataset's other ${otherCount} are not searched.`;
  },
  renderItem: renderPair,
});

addEventListener("pageshow", restoreFilters);
addEventListener("popstate", restoreFilters);
