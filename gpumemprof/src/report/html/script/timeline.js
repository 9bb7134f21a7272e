// The timeline's card: what it shows, and how it is zoomed and read.
import { GUTTER, LANES_TOP, LANE_HEIGHT, highestIn, levelAt, paint } from "./chart.js";
import { button, card, element, fill, note, pair } from "./dom.js";
import { duration, moment, pathName, size } from "./format.js";
import { REST_COLOUR, colourAt, pointsOf } from "./owners.js";
/** @import { Call, Level, Scene } from "./chart.js" */
/** @import { Report, Slice, Space, Timeline, View } from "./data.js" */
/** @import { Owners } from "./owners.js" */

const MOST_LANES = 8;
const NARROWEST_NS = 1000;

/** @param {Slice[]} slices @param {Timeline} timeline @param {number[]} ownerOfPath @returns {Call[]} */
function inLanes(slices, timeline, ownerOfPath) {
  /** @type {number[]} */
  const ends = [];
  return slices.map((slice) => {
    while ((ends.at(-1) ?? Infinity) <= slice.start_ns) ends.pop();
    const path = timeline.paths[slice.path];
    const name = (slice.name ?? path.at(-1) ?? "") + (slice.is_open ? " (open)" : "");
    const lane = ends.push(slice.end_ns) - 1;
    const { start_ns: start, end_ns: end, is_poll: isPoll = false } = slice;
    return { start, end, lane, name, path: [...path.slice(0, -1), name], owner: ownerOfPath[slice.path], isPoll };
  });
}

/** A path's last two steps, or the steps that tell it from others which end alike. @param {string[]} path @param {string[][]} all */
function shortName(path, all) {
  const end = pathName(path.slice(-2));
  const alike = all.filter((other) => other !== path && pathName(other.slice(-2)) === end);
  const forks = alike.map((other) => path.findIndex((step, at) => step !== other[at]));
  const isShown = (/** @type {number} */ at) => forks.includes(at) || at >= path.length - (alike.length ? 1 : 2);
  return pathName(path.map((step, at) => (isShown(at) ? step : "…")).filter((_, at) => isShown(at) || isShown(at + 1)));
}

/**
 * What held how much at the cursor. Each owner's line hides it or shows it again.
 * @param {Scene} scene @param {Level[]} levels @param {Owners} owners @param {Call[]} calls
 * @param {Set<number>} hidden @param {(owner: number) => void} toggle
 */
function reading(scene, levels, owners, calls, hidden, toggle) {
  const at = levelAt(levels, scene.cursor);
  const level = at < 0 ? undefined : levels[at];
  const call = calls.findLast(({ start, end }) => start <= scene.cursor && scene.cursor <= end);
  const held = owners.paths.map((path, owner) => {
    // An owner that a point does not list may still hold a little.
    const figure = size(level?.byOwner[owner] || null);
    const line = pair(shortName(path, owners.paths), figure, colourAt(owner));
    const switcher = element("button", { class: "owner", "data-owner": owner, "aria-pressed": !hidden.has(owner), title: pathName(path) }, line);
    switcher.onclick = () => toggle(owner);
    return switcher;
  });
  const rest = level?.byOwner.reduce((left, bytes) => left - bytes, level.bytes);
  return [
    element("h3", {}, pair(`At ${moment(scene.cursor, (scene.to - scene.from) / 1000)}`, size(level?.bytes))),
    held.length > 0 && pair("everything else", size(rest), REST_COLOUR),
    ...held.reverse(),
    call && note(`In ${pathName(call.path)}, ${call.isPoll ? "one poll" : "a call"} of ${duration(call.end - call.start)}`),
  ];
}

/** @param {Level[]} levels @param {Set<number>} hidden @returns {Level[]} */
const without = (levels, hidden) =>
  levels.map(({ ns, bytes, byOwner }) => ({
    ns,
    bytes: byOwner.reduce((left, part, owner) => (hidden.has(owner) ? left - part : left), bytes),
    byOwner: byOwner.map((part, owner) => (hidden.has(owner) ? 0 : part)),
  }));

/** @param {Report} report @param {Space} space @param {Owners} allOwners @param {View} view */
export function timelineCard(report, space, allOwners, view) {
  const { timeline } = report;
  const points = pointsOf(report, space);
  if (!timeline || !points.length) {
    const why = timeline
      ? `No level of ${space.name} was recorded over time.`
      : "No timeline was recorded. Run with GPUMEMPROF=run.html, or build the profiler with timeline(true).";
    return card("timeline", "Memory over time", [], element("p", { class: "faint" }, why));
  }
  const owners = points.some((point) => point.held) ? allOwners : { paths: [], indexOf: () => -1, around: () => -1 };
  const ownerOfPath = timeline.paths.map(owners.indexOf);
  const levels = points.map(({ ns, bytes, held = [] }) => {
    const byOwner = owners.paths.map(() => 0);
    for (const [path, part] of held) if (ownerOfPath[path] >= 0) byOwner[ownerOfPath[path]] += part;
    return { ns, bytes, byOwner };
  });
  const end = Math.max(timeline.end_ns, levels[levels.length - 1].ns, NARROWEST_NS);
  const peakNs = highestIn(levels, 0, end)?.ns ?? 0;
  const colour = owners.paths.length ? REST_COLOUR : colourAt(0);
  const [from, to] = view.zoom ?? [0, end];
  /** @type {Scene} */
  const scene = { levels, calls: [], lanes: 0, colour, from, to, cursor: Math.max(from, Math.min(peakNs, to)) };
  /** @type {Set<number>} */
  const hidden = new Set();
  /** @type {Call[]} */
  let calls = [];

  const canvas = element("canvas", { tabindex: 0, role: "application", "aria-label": `${space.name} over time` });
  const legend = element("div", { class: "legend", "aria-live": "polite" });
  const range = element("span", { class: "faint", "data-range": "" });
  const span = () => scene.to - scene.from;

  function draw() {
    paint(canvas, scene);
    fill(legend, reading(scene, levels, owners, calls, hidden, toggle));
    fill(range, [span() < end && `${moment(scene.from, span() / 100)} to ${moment(scene.to, span() / 100)}`]);
  }

  /** @param {number} owner */
  function toggle(owner) {
    if (!hidden.delete(owner)) hidden.add(owner);
    scene.levels = without(levels, hidden);
    draw();
    /** @type {HTMLElement | null} */ (legend.querySelector(`[data-owner="${owner}"]`))?.focus();
  }

  /** @param {number} start @param {number} width */
  function show(start, width) {
    const allowed = Math.min(end, Math.max(width, NARROWEST_NS));
    scene.from = Math.max(0, Math.min(start, end - allowed));
    scene.to = scene.from + allowed;
    const before = String(view.zoom);
    view.zoom = allowed < end ? [scene.from, scene.to] : undefined;
    if (String(view.zoom) !== before) document.querySelector("[data-card=blocks] canvas")?.dispatchEvent(new Event("repaint"));
    scene.cursor = Math.max(scene.from, Math.min(scene.cursor, scene.to));
    draw();
  }

  const zoom = (/** @type {number} */ factor) => show(scene.cursor - (scene.cursor - scene.from) * factor, span() * factor);

  /** Moves the cursor, and the view if it must. @param {number} ns */
  function goTo(ns) {
    scene.cursor = Math.max(0, Math.min(ns, end));
    show(scene.cursor < scene.from || scene.cursor > scene.to ? scene.cursor - span() / 2 : scene.from, span());
  }

  /** Puts the cursor on the level that is drawn under the pointer. @param {MouseEvent} event */
  function point(event) {
    const pixel = span() / (canvas.clientWidth - GUTTER);
    const ns = Math.max(scene.from, Math.min(scene.from + (event.offsetX - GUTTER) * pixel, scene.to));
    scene.cursor = Math.max(ns, highestIn(scene.levels, ns, Math.min(ns + pixel, scene.to))?.ns ?? ns);
  }

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    point(event);
    scene.dragFrom = scene.cursor;
  };
  canvas.onpointermove = (event) => {
    point(event);
    draw();
  };
  canvas.onpointerup = (event) => {
    const { cursor, dragFrom = cursor } = scene;
    scene.dragFrom = undefined;
    const lane = Math.floor((event.offsetY - LANES_TOP) / LANE_HEIGHT);
    const call = calls.find((one) => one.lane === lane && one.start <= cursor && cursor <= one.end);
    if (Math.abs(cursor - dragFrom) > span() / 200) show(Math.min(cursor, dragFrom), Math.abs(cursor - dragFrom));
    else if (call) show(call.start, call.end - call.start);
    else draw();
  };
  canvas.onpointercancel = () => (scene.dragFrom = undefined);
  canvas.ondblclick = () => show(0, end);
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    if (event.ctrlKey) zoom(Math.exp(event.deltaY / 200));
    else show(scene.from + (event.deltaX * span()) / canvas.clientWidth, span());
  };
  canvas.onkeydown = (event) => {
    const step = span() / (event.shiftKey ? 10 : 100);
    /** @type {Partial<Record<string, () => void>>} */
    const actions = {
      ArrowLeft: () => goTo(scene.cursor - step),
      ArrowRight: () => goTo(scene.cursor + step),
      Home: () => goTo(0),
      End: () => goTo(end),
      p: () => goTo(peakNs),
      "+": () => zoom(0.5),
      "=": () => zoom(0.5),
      "-": () => zoom(2),
      0: () => show(0, end),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };

  const threads = timeline.threads.filter((thread) => thread.slices.length).sort((a, b) => b.slices.length - a.slices.length);
  const picker = element("select", { "aria-label": "Thread" });
  fill(picker, threads.map((thread) => element("option", {}, `${thread.name} (${thread.id})`)));
  const pickThread = () => {
    calls = inLanes(threads.at(picker.selectedIndex)?.slices ?? [], timeline, ownerOfPath);
    scene.calls = calls.filter((call) => call.lane < MOST_LANES);
    scene.lanes = scene.calls.reduce((most, call) => Math.max(most, call.lane + 1), 0);
    draw();
  };
  picker.onchange = pickThread;
  pickThread();
  canvas.addEventListener("repaint", draw);
  new ResizeObserver(() => requestAnimationFrame(() => paint(canvas, scene))).observe(canvas);

  const controls = [
    range,
    threads.length > 1 && picker,
    button("−", () => zoom(2), "Zoom out"),
    button("+", () => zoom(0.5), "Zoom in"),
    button("Peak", () => goTo(peakNs)),
    button("All", () => show(0, end)),
  ];
  const remarks = [
    "Drag, or click a call, to zoom. Keys: ← → move, + − zoom, p peak, 0 all.",
    owners.paths.length > 0 && "Click an owner to hide it. A dash is nothing, or too little to list.",
    space.name === "heap" && "Levels are within 64 KiB a thread.",
    space.precision === "sampled" && "The level was sampled, so spikes between readings are missing.",
    timeline.is_thinned && "Short calls were dropped to keep the timeline small.",
  ];
  const body = element("div", { class: "timeline" }, canvas, legend);
  return card("timeline", "Memory over time", controls, body, note(remarks.filter(Boolean).join(" ")));
}
