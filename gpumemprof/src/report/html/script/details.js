// The smaller cards: reconciliations, predictions, threads, footprints and methods.
import { card, element, note, pair, prose, proseNote } from "./dom.js";
import { UNMEASURED, change, count, pathName, size } from "./format.js";
import { colourAt } from "./owners.js";
import { table } from "./table.js";
/** @import { Footprint, Note, Reconciliation, Report, Space } from "./data.js" */

const MOST_NOTES = 12;

/** @param {Space} space */
export const reconciliationCards = (space) =>
  [space.reconciliation_at_peak, space.reconciliation].map((terms) => reconciliationCard(space.name, terms));

/** @param {string} name @param {Reconciliation | undefined} reconciliation */
function reconciliationCard(name, reconciliation) {
  if (!reconciliation) return null;
  const { terms } = reconciliation;
  const parts = terms.slice(0, Math.max(0, terms.findIndex((term) => term.is_sum)));
  // Lengths cannot show a part that is unknown or negative.
  const canDraw = parts.length > 0 && parts.every((term) => term.bytes != null && term.bytes >= 0);
  const lengths = parts.map((term, at) => element("div", { title: term.label, style: `flex: ${term.bytes} 0 0; background: ${colourAt(at)}` }));
  const lines = terms.map((term, at) => {
    const sign = term.is_sum ? "= " : at ? "+ " : "";
    const line = pair(sign + term.label, size(term.bytes), canDraw && at < parts.length ? colourAt(at) : undefined);
    line.classList.toggle("sum", Boolean(term.is_sum));
    return line;
  });
  const reasons = [...new Set(terms.flatMap((term) => term.reason ?? []))].map((reason) => proseNote(`${UNMEASURED} ${reason}`));
  const meter = canDraw && element("div", { class: "meter" }, ...lengths);
  return card("reconciliation", `Where ${name} goes, ${reconciliation.moment}`, [], meter, ...lines, ...reasons);
}

/** @param {Space} space */
export function predictionsCard(space) {
  const entries = space.predictions.map(({ path, verdict, headroom }) =>
    element("div", { class: "entry" }, element("h3", {}, pathName(path)), element("p", {}, ...prose(verdict)), ...headroom.map(proseNote)),
  );
  return entries.length > 0 && card("predictions", "How peaks scale", [], ...entries);
}

/** @param {Report} report @param {Space} space */
export function threadsCard(report, space) {
  const threads = report.threads.filter((thread) => thread.space === space.name);
  if (!threads.length) return null;
  const { view } = table("Name", threads, [
    { title: "Running", value: (row) => row.running, show: count },
    { title: "Ended", value: (row) => row.ended, show: count },
    { title: "Peak of one", value: (row) => row.peak_bytes, show: size },
    { title: "Net", value: (row) => row.net_bytes, show: change },
    { title: "Churn", value: (row) => row.allocated_bytes, show: size },
  ]);
  return card("threads", "Threads", [], view);
}

/** @param {Footprint} field @returns {Note[]} */
const notesIn = (field) => [...field.notes, ...field.children.flatMap(notesIn)];

/** @param {Footprint} field */
function weight(field) {
  const kinds = notesIn(field).map((one) => one.kind);
  const isPartial = kinds.some((kind) => kind !== "shared" && kind !== "view");
  if (field.measured_bytes) return (isPartial ? "≥" : "") + size(field.measured_bytes);
  return isPartial ? UNMEASURED : kinds.includes("shared") ? "shared" : size(0);
}

/** @param {Footprint} model */
export function footprintCard(model) {
  const { view } = table(
    "Field",
    [model],
    [
      { title: "Parameters", value: (row) => row.parameters || null, show: (number) => (number ? count(number) : "") },
      { title: "Size", value: (row) => (weight(row) === UNMEASURED ? null : row.measured_bytes), show: (_, row) => weight(row), hasBar: true },
    ],
    (row) => row.parts.map((part) => `${part.device} ${part.dtype}${row.parts.length > 1 ? ` ${size(part.bytes)}` : ""}`).join(", "),
  );
  const notes = notesIn(model).map((one) => note(`${one.path || model.name} (${one.kind.replace("_", " ")}): ${one.message}`));
  const list = element("details", { open: notes.length <= MOST_NOTES || undefined }, element("summary", { class: "note" }, `Notes: ${notes.length}`));
  for (const one of notes) list.append(one);
  return card("footprint", `Footprint of ${model.name}`, [], view, notes.length > 0 && list);
}

/** @param {Report} report */
export function methodsCard(report) {
  const entries = report.spaces.map((space) => {
    const parts = [space.method, space.precision === "sampled" && "peaks are lower bounds", space.reason, space.remedy];
    const heading = element("h3", {}, space.name, element("span", { class: "badge" }, space.precision));
    return element("div", { class: "entry" }, heading, element("p", { class: "faint" }, ...prose(parts.filter(Boolean).join("; "))));
  });
  const limits = report.limits.map((limit) => element("p", { class: "entry" }, element("strong", {}, "Limit: "), ...prose(limit)));
  const own = report.profiler_bytes != null && note(`The profiler itself held ${size(report.profiler_bytes)}, which is in no scope.`);
  return card("methods", "How it was measured", [], ...entries, ...limits, own);
}
