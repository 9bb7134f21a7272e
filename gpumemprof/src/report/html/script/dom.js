// The only place where text enters the page, and always as text.
import { printable } from "./format.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined>} attributes
 * @param {Child[]} children
 */
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) made.setAttribute(name, printable(String(value)));
  }
  fill(made, children);
  return made;
}

/** Replaces what `parent` holds. @param {Element} parent @param {Child[]} children */
export function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) {
    if (child) parent.append(typeof child === "string" ? printable(child) : child);
  }
}

/** @param {string} id @param {string} title @param {Child[]} controls @param {Child[]} body */
export function card(id, title, controls, ...body) {
  const heading = element("div", { class: "bar" }, element("h2", {}, title), ...controls);
  return element("section", { class: "card", "data-card": id, "aria-label": title }, heading, ...body);
}

/** @param {string} text */
export const note = (text) => element("p", { class: "note" }, text);

/** The same, with code in backticks. @param {string} text */
export const proseNote = (text) => element("p", { class: "note" }, ...prose(text));

/** @param {string} text @param {() => void} action @param {string} [label] */
export function button(text, action, label) {
  const made = element("button", { class: "control", "aria-label": label, title: label }, text);
  made.onclick = action;
  return made;
}

/**
 * Buttons of which one is pressed.
 * @param {string} label @param {string[]} names @param {number} first @param {(index: number) => void} choose
 */
export function choices(label, names, first, choose) {
  const buttons = names.map((name, at) => element("button", { "aria-pressed": at === first }, name));
  buttons.forEach((pressed, at) => {
    pressed.onclick = () => {
      for (const other of buttons) other.setAttribute("aria-pressed", String(other === pressed));
      choose(at);
    };
  });
  return element("div", { class: "choices", role: "group", "aria-label": label }, ...buttons);
}

/** A name and its figure on one line. @param {string} name @param {string} figure @param {string} [colour] */
export function pair(name, figure, colour) {
  const swatch = colour && element("span", { class: "swatch", style: `background: ${colour}` });
  return element("div", { class: "pair" }, swatch, element("span", {}, name), element("span", {}, figure));
}

/**
 * A search box whose text is remembered, and the function that says what it searches.
 * @param {string} name @param {Record<string, string>} remembered
 */
export function searchBox(name, remembered) {
  const box = element("input", { type: "search", placeholder: `Search ${name}`, "aria-label": `Search ${name}` });
  box.value = remembered[name] ?? "";
  const connect = (/** @type {(text: string) => void} */ search) => {
    box.oninput = () => search((remembered[name] = box.value));
    search(box.value);
  };
  return { box, connect };
}

/** A sentence in which backticks mark code. @param {string} text @returns {Child[]} */
export function prose(text) {
  const parts = text.split("`");
  return parts.length % 2 ? parts.map((part, at) => (at % 2 ? element("code", {}, part) : part)) : [text];
}
