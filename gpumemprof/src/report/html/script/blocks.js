// A device's blocks by time and address, which shows how its reserve is cut up.
import { colourResolver } from "./chart.js";
import { card, element, fill, note } from "./dom.js";
import { count, duration, size } from "./format.js";
import { colourAt } from "./owners.js";
/** @import { Blocks, Piece, Report, Space, View } from "./data.js" */

const HISTORY_HEIGHT = 280;

/** @param {Blocks} blocks @param {Piece} piece */
function describePiece(blocks, { from_ns, to_ns, bytes, is_segment, site }) {
  const life = to_ns == null ? `since ${duration(from_ns)}` : `from ${duration(from_ns)} to ${duration(to_ns)}`;
  const what = is_segment ? `Unused here: a segment of ${size(bytes)}` : `A block of ${size(bytes)}`;
  return `${what}, ${life}${site == null ? "" : `, made in ${blocks.sites[site]}`}`;
}

/** @param {Report} report @param {Space} space @param {View} chosen */
export function blocksCard(report, { blocks }, chosen) {
  if (!blocks?.pieces.length) return null;
  const end = Math.max(report.timeline?.end_ns ?? 0, blocks.start_ns + 1);
  // Segments first, so that their blocks are painted over them and found before them.
  const pieces = blocks.pieces.toSorted((a, b) => Number(b.is_segment) - Number(a.is_segment));
  const canvas = element("canvas", { tabindex: 0, role: "application", "aria-label": "Blocks by time and address", style: `height: ${HISTORY_HEIGHT}px` });
  const detail = element("p", { class: "note", "aria-live": "polite" }, "Point at a block, or use ← and →, for its size and its site.");
  /** @type {Piece | undefined} */
  let picked;

  /** @param {Piece} piece @returns {[number, number, number, number]} */
  function boxOf({ from_ns, to_ns, offset, bytes }) {
    const [from, to] = chosen.zoom ?? [blocks?.start_ns ?? 0, end];
    const xOf = (/** @type {number} */ ns) => Math.max(-1, Math.min(((ns - from) / (to - from)) * canvas.clientWidth, canvas.clientWidth + 1));
    const perByte = HISTORY_HEIGHT / Math.max(blocks?.bytes ?? 0, 1);
    const height = Math.max(bytes * perByte, 1);
    return [xOf(from_ns), HISTORY_HEIGHT - offset * perByte - height, Math.max(xOf(to_ns ?? end) - xOf(from_ns), 1), height];
  }

  function paintBlocks() {
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, HISTORY_HEIGHT * devicePixelRatio];
    const [pen, resolve] = [canvas.getContext("2d"), colourResolver(canvas)];
    if (!pen) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const piece of pieces) {
      const [x, y, width, height] = boxOf(piece);
      pen.fillStyle = resolve(piece.is_segment ? "var(--line)" : colourAt(piece.site ?? -1));
      pen.fillRect(x, y, width, height > 3 ? height - 0.5 : height);
    }
    pen.strokeStyle = resolve("var(--text)");
    if (picked) pen.strokeRect(...boxOf(picked));
  }

  const pick = (/** @type {Piece | undefined} */ piece) => {
    if (!piece || piece === picked) return;
    picked = piece;
    fill(detail, [describePiece(blocks, piece)]);
    paintBlocks();
  };
  canvas.onpointermove = ({ offsetX, offsetY }) =>
    pick(
      pieces.findLast((piece) => {
        const [x, y, width, height] = boxOf(piece);
        return offsetX >= x && offsetX <= x + width && offsetY >= y && offsetY <= y + height;
      }),
    );
  canvas.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(pieces[picked ? pieces.indexOf(picked) + step : 0]);
  };
  canvas.addEventListener("repaint", paintBlocks);
  new ResizeObserver(() => requestAnimationFrame(paintBlocks)).observe(canvas);

  const remarks = [
    `Time runs to the right, and follows the timeline's zoom. Addresses run upwards, over the ${size(blocks.bytes)} that were ever used. Colour is the site, and grey is reserved but free.`,
    blocks.dropped_events > 0 && `It starts at ${duration(blocks.start_ns)}: there was no room for ${count(blocks.dropped_events)} earlier events.`,
  ];
  return card("blocks", "Blocks on the device", [], canvas, detail, note(remarks.filter(Boolean).join(" ")));
}
