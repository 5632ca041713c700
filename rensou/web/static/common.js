"use strict";

/** Create an element. String `children` become text nodes, so data is never parsed as HTML. */
function createElement(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

/** Return the `lang` attribute for `text`, which selects kanji glyph variants and line-breaking rules. */
function detectLanguage(text, declaredLanguage = null) {
  if (/[\p{sc=Hiragana}\p{sc=Katakana}]/u.test(text)) return "ja";
  return declaredLanguage ?? (/\p{sc=Han}/u.test(text) ? "ja" : null);
}

function createTextElement(tag, className, text, declaredLanguage = null) {
  return createElement(tag, { class: className, lang: detectLanguage(text, declaredLanguage), dir: "auto" }, text);
}

function formatTime(seconds) {
  const totalSeconds = Math.floor(seconds);
  const [hours, minutes] = [Math.floor(totalSeconds / 3600), Math.floor(totalSeconds / 60) % 60];
  const padDigits = (value) => String(value).padStart(2, "0");
  return `${hours ? `${hours}:${padDigits(minutes)}` : minutes}:${padDigits(totalSeconds % 60)}`;
}

function formatNumber(value) {
  return value.toLocaleString("en");
}

/**
 * POST `body` as JSON, with the page's access token, and return the parsed response.
 * Rejects with an Error whose message is user-facing.
 */
async function postJson(path, body, signal = null) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal };
  const response = await fetch(path + location.search, request).catch(() => {
    throw new Error("The server cannot be reached. Try again once it is running.");
  });
  const payload = await response.json().catch(() => null);
  if (!response.ok || !payload) throw new Error(payload?.error ?? `The request failed with HTTP status ${response.status}.`);
  return payload;
}
