// The flame graph of who holds memory.
import { card, choices, element, fill, note } from "./dom.js";
import { count, pathName, percent, size } from "./format.js";
import { colourAt } from "./owners.js";
/** @import { Holder, Report, Space } from "./data.js" */
/** @import { Owners } from "./owners.js" */

const FRAME_HEIGHT = 24;
const NARROWEST_SHARE = 0.002;
const MOST_BACKTRACES = 5;

/** @typedef {{name: string, bytes: number, variance: number, parent?: Frame, holders: Holder[], children: Map<string, Frame>}} Frame */

/** @param {string} name @param {Holder[]} holders */
function framesOf(name, holders) {
  /** @type {Frame} */
  const root = { name, bytes: 0, variance: 0, holders: [], children: new Map() };
  for (const holder of holders) {
    let frame = root;
    root.bytes += holder.bytes;
    for (const step of holder.path?.length ? holder.path : [pathName(holder.path)]) {
      const child = frame.children.get(step) ?? { name: step, bytes: 0, variance: 0, parent: frame, holders: [], children: new Map() };
      frame.children.set(step, child);
      child.bytes += holder.bytes;
      child.variance += (holder.error_bytes ?? 0) ** 2;
      frame = child;
    }
    frame.holders.push(holder);
  }
  return root;
}

/** From the root down to `frame`. @param {Frame} frame @returns {Frame[]} */
const lineage = (frame) => (frame.parent ? [...lineage(frame.parent), frame] : [frame]);

/** @param {Frame} frame */
function describeFrame(frame) {
  const [root, ...path] = lineage(frame);
  const holder = frame.holders.at(0);
  const error = Math.round(Math.sqrt(frame.variance));
  const margin = error >= frame.bytes / 200 ? ` ± ${size(error)}` : "";
  const own = holder?.blocks == null ? "" : `; itself ${size(holder.bytes)} in ${count(holder.blocks)} block${holder.blocks === 1 ? "" : "s"}`;
  const name = path.length ? pathName(path.map((step) => step.name)) : root.name;
  return `${name}: ${size(frame.bytes)}${margin}, ${percent(frame.bytes, root.bytes)}${own}`;
}

/** @param {Frame} root @param {Owners} owners */
function flameGraph(root, owners) {
  const graph = element("div", { class: "flame" });
  const detail = element("div", {}, note("Width is bytes held. Click to zoom in, and on the top row or Escape to zoom out."));

  /** @param {Frame} frame */
  function explain(frame) {
    const traces = frame.holders.flatMap((holder) => holder.backtraces ?? []).slice(0, MOST_BACKTRACES).map(({ bytes, frames }) =>
      element("details", { class: "note" }, element("summary", {}, `Backtrace of ${size(bytes)}`), ...frames.map((line) => element("div", {}, line))),
    );
    fill(detail, [note(describeFrame(frame)), ...traces]);
  }

  /** In the order of a walk from the left. @type {{frame: Frame, row: number, box: HTMLButtonElement}[]} */
  let boxes = [];

  /** @param {Frame} chosen */
  function draw(chosen) {
    boxes = [];
    let rows = 0;
    /** @param {Frame} frame @param {number} row @param {number} left @param {number} width */
    const place = (frame, row, left, width) => {
      // A scope whose children hold nearly all of it is only the way to them.
      const path = lineage(frame).slice(1).map((step) => step.name);
      const holds = frame.holders.reduce((own, holder) => own + holder.bytes, 0) >= frame.bytes / 10;
      const colour = holds ? `background: ${colourAt(owners.around(path))}` : "";
      const style = `top: ${row * FRAME_HEIGHT}px; left: ${100 * left}%; width: ${100 * width}%; ${colour}`;
      const about = describeFrame(frame);
      const attributes = { style, class: holds ? undefined : "passage", title: about, "aria-label": about, tabindex: frame === chosen ? 0 : -1 };
      const box = element("button", attributes, width > 0.025 && `${frame.name} · ${size(frame.bytes)}`);
      box.onclick = () => draw(frame)?.focus();
      box.onfocus = () => explain(frame);
      rows = Math.max(rows, row + 1);
      boxes.push({ frame, row, box });
    };
    /** @param {Frame} parent @param {number} row @param {number} start */
    const placeChildren = (parent, row, start) => {
      let left = start;
      for (const child of [...parent.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        const width = child.bytes / Math.max(chosen.bytes, 1);
        if (width < NARROWEST_SHARE) break;
        place(child, row, left, width);
        placeChildren(child, row + 1, left);
        left += width;
      }
    };
    const above = lineage(chosen);
    above.forEach((frame, row) => place(frame, row, 0, 1));
    placeChildren(chosen, above.length, 0);
    fill(graph, boxes.map(({ box }) => box));
    graph.style.height = `${rows * FRAME_HEIGHT}px`;
    return boxes.at(above.length - 1)?.box;
  }

  graph.onkeydown = (event) => {
    const at = boxes.findIndex(({ box }) => box === document.activeElement);
    if (at < 0 || event.altKey || event.metaKey) return;
    const { frame, row } = boxes[at];
    /** @type {Partial<Record<string, () => HTMLElement | undefined>>} */
    const targets = {
      Escape: () => draw(root),
      ArrowDown: () => boxes.find((other) => other.frame.parent === frame)?.box,
      ArrowUp: () => boxes.find((other) => other.frame === frame.parent)?.box,
      ArrowRight: () => boxes.slice(at + 1).find((other) => other.row === row)?.box,
      ArrowLeft: () => boxes.slice(0, at).findLast((other) => other.row === row)?.box,
    };
    const target = targets[event.key];
    if (!target) return;
    event.preventDefault();
    target()?.focus();
  };
  draw(root);
  return [graph, detail];
}

/** @param {Report} report @param {Space} space @param {Owners} owners */
export function flameCard(report, space, owners) {
  const body = element("div", {});
  /** @param {number} when */
  const show = (when) => {
    const holders = [report.at_peak, report.alive][when].filter((holder) => holder.space === space.name);
    const why = space.precision === "exact" ? "No holder was recorded." : `Holders are known only in exact spaces, and ${space.name} is not one.`;
    fill(body, holders.length ? flameGraph(framesOf(space.name, holders), owners) : [element("p", { class: "faint" }, why)]);
  };
  // What a killed program held when it died is the question, and its peak's holders may be unknown.
  const has = (/** @type {Holder[]} */ holders) => holders.some((holder) => holder.space === space.name);
  const first = Number(has(report.alive) && (report.process?.unfinished_at_unix_ns != null || !has(report.at_peak)));
  show(first);
  return card("flame", "Who holds the memory", [space.precision === "exact" && choices("Moment", ["At the peak", "At the end"], first, show)], body);
}
