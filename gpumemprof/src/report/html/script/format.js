// Figures and names as text, as the text report writes them.
/** @import { Figure, Precision } from "./data.js" */

export const UNMEASURED = "–";
const SIZE_UNITS = ["B", "KB", "MB", "GB", "TB", "PB"];
/** @type {[string, number][]} */
const TIME_STEPS = [["ns", 1000], ["µs", 1000], ["ms", 1000], ["s", 60], ["min", 60], ["h", 24]];
const TWO_DECIMALS = new Intl.NumberFormat("en", {
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
  roundingMode: "halfEven",
  useGrouping: false,
});

/** @param {Figure} bytes @returns {string} */
export function size(bytes) {
  if (bytes == null) return UNMEASURED;
  if (bytes < 0) return `-${size(-bytes)}`;
  if (bytes < 1024) return `${bytes} B`;
  let unit = 1;
  while (unit + 1 < SIZE_UNITS.length && bytes / 1024 ** unit >= 1023.995) unit++;
  return `${TWO_DECIMALS.format(bytes / 1024 ** unit)} ${SIZE_UNITS[unit]}`;
}

/** @param {Figure} bytes */
export const change = (bytes) => (bytes != null && bytes > 0 ? "+" : "") + size(bytes);

/** A peak, which sampling can only bound. @param {Figure} bytes @param {Precision} [precision] */
export const peak = (bytes, precision) => (bytes != null && precision === "sampled" ? "≥" : "") + size(bytes);

/** @param {Figure} number */
export const count = (number) => number?.toLocaleString("en") ?? UNMEASURED;

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = (100 * part) / Math.max(whole, 1);
  return share > 0 && share < 0.1 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** @param {Figure} ns */
export function duration(ns) {
  if (ns == null) return UNMEASURED;
  let value = ns;
  const digits = () => value.toFixed(ns < 1000 || value >= 99.95 ? 0 : value < 9.995 ? 2 : 1);
  for (const [unit, next] of TIME_STEPS) {
    if (value < next - 0.5) return `${digits()} ${unit}`;
    value /= next;
  }
  return `${digits()} d`;
}

/** The unit in which an axis that ends at `ns` is read. @param {number} ns @returns {[string, number]} */
export function timeUnit(ns) {
  /** @type {[string, number][]} */
  const units = [["h", 3600e9], ["min", 60e9], ["s", 1e9], ["ms", 1e6], ["µs", 1e3]];
  return units.find(([, length]) => ns >= (length > 1e9 ? 2 : 1) * length) ?? ["ns", 1];
}

/**
 * A moment, with the digits that tell it from one `step` later.
 * @param {number} ns @param {number} step @param {[string, number]} unit
 */
export function moment(ns, step, [name, length] = timeUnit(Math.max(ns, step))) {
  if (ns === 0) return "0";
  const decimals = Math.max(0, Math.ceil(Math.log10(length / Math.max(step, 1)) - 1e-9));
  return `${(ns / length).toFixed(decimals)} ${name}`;
}

/** A size with its error, where that would show. @param {[number, number]} estimate */
export const estimated = ([bytes, error]) => (error && error >= bytes / 200 ? `~${size(bytes)} ±${size(error)}` : size(bytes));

/** Text with what would break or reorder a line written as an escape. @param {string} text */
export function printable(text) {
  /** @type {Partial<Record<string, string>>} */
  const short = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
  return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, (c) => short[c] ?? `\\u{${c.charCodeAt(0).toString(16)}}`);
}

/** @param {string[] | null} path */
export function pathName(path) {
  if (path === null) return "(blocks below 4 KiB)";
  return path.length ? path.join(" › ") : "(outside any scope)";
}
