// Painting the timeline: levels stacked by owner, above one thread's calls.
import { moment, printable, size, timeUnit } from "./format.js";
import { REST_COLOUR, colourAt } from "./owners.js";

export const GUTTER = 62;
const PLOT_TOP = 8;
const PLOT_BOTTOM = 228;
export const LANES_TOP = PLOT_BOTTOM + 26;
export const LANE_HEIGHT = 19;

/**
 * @typedef {{ns: number, bytes: number, byOwner: number[]}} Level
 * @typedef {{start: number, end: number, lane: number, name: string, path: string[], owner: number, isPoll: boolean}} Call
 * @typedef {object} Scene
 * @property {Level[]} levels
 * @property {Call[]} calls
 * @property {number} lanes
 * @property {string} colour Of what no listed owner holds.
 * @property {number} from
 * @property {number} to
 * @property {number} cursor
 * @property {number} [dragFrom]
 */

/** The index of the level that holds at `ns`, or -1 before the first. @param {Level[]} levels @param {number} ns */
export function levelAt(levels, ns) {
  let [low, high] = [0, levels.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (levels[middle].ns <= ns) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/**
 * The highest level in a span. A column of pixels shows that one, so no zoom hides a spike.
 * @param {Level[]} levels @param {number} from @param {number} to
 */
export function highestIn(levels, from, to) {
  /** @type {Level | undefined} */
  let highest;
  for (let at = Math.max(levelAt(levels, from), 0); at < levels.length && levels[at].ns <= to; at++) {
    if (!highest || levels[at].bytes > highest.bytes) highest = levels[at];
  }
  return highest;
}

/** 1, 2 or 5 times a power of ten. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** A canvas knows nothing of CSS variables. @param {HTMLCanvasElement} canvas */
export function colourResolver(canvas) {
  /** @type {Map<string, string>} */
  const known = new Map();
  return (/** @type {string} */ colour) => {
    if (!known.has(colour)) {
      canvas.style.color = colour;
      known.set(colour, getComputedStyle(canvas).color);
    }
    return known.get(colour) ?? colour;
  };
}

/**
 * A field path loses its start first, since layers differ at their ends.
 * @param {CanvasRenderingContext2D} pen @param {string} text @param {number} room
 */
function shortenedTo(pen, text, room) {
  const fits = (/** @type {string} */ candidate) => pen.measureText(candidate).width <= room;
  const whole = [text, text.replace(/^.*\.(?=\D)/, "…")].find(fits);
  if (whole !== undefined) return whole;
  const letters = [...text].slice(0, Math.ceil(room / 3));
  while (letters.length && !fits(`${letters.join("")}…`)) letters.pop();
  return letters.length < 5 ? "" : `${letters.join("")}…`;
}

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paint(canvas, scene) {
  const [width, height] = [canvas.clientWidth, LANES_TOP + scene.lanes * LANE_HEIGHT];
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  if (!pen || width <= GUTTER) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";

  const resolve = colourResolver(canvas);
  const { levels, from, to } = scene;
  const nsPerPixel = (to - from) / (width - GUTTER);
  const top = Math.max(highestIn(levels, from, to)?.bytes ?? 0, 1);
  const xOf = (/** @type {number} */ ns) => Math.min(width, GUTTER + Math.max(0, ns - from) / nsPerPixel);
  const yOf = (/** @type {number} */ bytes) => PLOT_BOTTOM - (bytes / top) * (PLOT_BOTTOM - PLOT_TOP);
  /** @param {string} colour @param {[number, number, number, number]} box */
  const rectangle = (colour, ...box) => {
    pen.fillStyle = resolve(colour);
    pen.fillRect(...box);
  };
  /** @param {string} text @param {number} x @param {number} y @param {CanvasTextAlign} align */
  const label = (text, x, y, align, colour = "var(--faint)") => {
    [pen.fillStyle, pen.textAlign] = [resolve(colour), align];
    pen.fillText(printable(text), x, y);
  };

  const axes = () => {
    const unit = 1024 ** Math.floor(Math.log2(top) / 10);
    const sizeStep = top < 5 * unit && unit > 1 ? unit / (top < 2.5 * unit ? 4 : 1) : unit * roundStep(top / unit / 5);
    for (let bytes = 0; bytes <= top; bytes += sizeStep) {
      rectangle("var(--line)", GUTTER, Math.round(yOf(bytes)), width, 1);
      label(size(bytes).replace(".00", ""), GUTTER - 8, yOf(bytes), "right");
    }
    const time = timeUnit(to);
    const step = (time[1] / 1e6) * roundStep((nsPerPixel * 90 * 1e6) / time[1]);
    for (let tick = Math.ceil(from / step), left = width / 90; tick * step <= to && left > 0; tick++, left--) {
      const x = xOf(tick * step);
      rectangle("var(--line)", Math.round(x), PLOT_BOTTOM, 1, 5);
      label(moment(tick * step, step, time), x, PLOT_BOTTOM + 14, x > width - 35 ? "right" : "center");
    }
  };

  const areas = () => {
    pen.save();
    // In device pixels, or seams show between the columns.
    pen.scale(1 / devicePixelRatio, 1);
    const step = nsPerPixel / devicePixelRatio;
    for (let x = Math.ceil(GUTTER * devicePixelRatio), ns = from; x < canvas.width; x++, ns += step) {
      const level = highestIn(levels, ns, x + 1 < canvas.width ? ns + step : to);
      if (!level) continue;
      rectangle(scene.colour, x, yOf(level.bytes), 1, PLOT_BOTTOM - yOf(level.bytes));
      let below = 0;
      level.byOwner.forEach((bytes, owner) => {
        if (bytes) rectangle(colourAt(owner), x, yOf(below + bytes), 1, yOf(below) - yOf(below + bytes));
        below += bytes;
      });
    }
    pen.restore();
  };

  const lanes = () => {
    for (const call of scene.calls.filter(({ start, end }) => end >= from && start <= to)) {
      const [x, y] = [xOf(call.start), LANES_TOP + call.lane * LANE_HEIGHT];
      const room = xOf(call.end) - x;
      const isOwner = call.owner >= 0;
      rectangle(isOwner ? colourAt(call.owner) : room < 3 ? REST_COLOUR : "var(--wash)", x, y, Math.max(room - 1, 0.5), LANE_HEIGHT - 2);
      if (room < 36) continue;
      const name = shortenedTo(pen, printable(call.name), room - 8);
      label(name, x + 4, y + LANE_HEIGHT / 2 - 1, "left", isOwner ? "var(--ink)" : "var(--text)");
    }
  };

  axes();
  areas();
  lanes();
  pen.globalAlpha = 0.6;
  if (scene.cursor >= from && scene.cursor <= to) rectangle("var(--text)", Math.min(xOf(scene.cursor), width - 1), 2, 1, PLOT_BOTTOM - 2);
  pen.globalAlpha = 0.2;
  if (scene.dragFrom !== undefined) rectangle("var(--accent)", xOf(scene.dragFrom), 0, xOf(scene.cursor) - xOf(scene.dragFrom), height);
}
