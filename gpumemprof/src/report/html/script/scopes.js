// The tree of scopes, and its inverse.
import { card, choices, element, fill, note, searchBox } from "./dom.js";
import { change, count, duration, peak, size } from "./format.js";
import { table } from "./table.js";
/** @import { Figure, Held, Report, Scope, Space, View } from "./data.js" */
/** @import { Column } from "./table.js" */

const RSS_LEGEND = "How far the whole process rose while one call was open, which need not be that call's doing.";

/** @param {Figure} bytes @param {Held | undefined} held */
function heldText(bytes, held) {
  if (held?.is_lower_bound) return `≥${size(bytes)}`;
  return held?.error_bytes ? `~${size(bytes)} ±${size(held.error_bytes)}` : size(bytes);
}

/** @param {Scope[]} scopes @param {number} space @param {boolean} isRss @param {boolean} isUnfinished */
function scopeTree(scopes, space, isRss, isUnfinished) {
  /** @param {Scope[]} rows @param {Column<Scope>} column @returns {boolean} */
  const isKnown = (rows, column) => rows.some((row) => column.value(row) != null || isKnown(row.children, column));
  /** @type {Column<Scope>[]} */
  const always = [
    { title: "Calls", help: "Finished calls", value: (row) => row.calls, show: count },
    { title: "Time", help: "Wall time of the finished calls", value: (row) => (row.calls ? row.total_ns : null), show: duration },
    {
      title: isRss ? "Process rose" : "Peak",
      help: isRss ? RSS_LEGEND : "The most that one call held above its entry level",
      value: (row) => row.memory[space]?.peak_bytes,
      show: (bytes, row) => (isUnfinished && row.open_calls > 0 && bytes != null ? `≥${size(bytes)}` : peak(bytes, row.memory[space]?.precision)),
      hasBar: true,
    },
  ];
  /** @type {Column<Scope>[]} */
  const own = [
    {
      title: "Holds",
      help: "Allocated in it, and alive now",
      value: (row) => row.holds[space]?.bytes,
      show: (bytes, row) => heldText(bytes, row.holds[space]),
    },
    {
      title: "Net",
      help: "Allocated minus freed, over all calls",
      // What is held is of the last moment, and a net from before it would contradict that.
      value: (row) => (isUnfinished && row.memory[space]?.precision === "exact" ? null : row.memory[space]?.net_bytes),
      show: (bytes, row) => (row.memory[space]?.precision === "sampled" ? "~" : "") + change(bytes),
    },
  ];
  /** @type {Column<Scope>[]} */
  const whereKnown = [
    { title: "Churn", help: "Allocated over all calls", value: (row) => row.memory[space]?.allocated_bytes, show: size },
    { title: "Blocks", help: "Blocks allocated over all calls", value: (row) => row.memory[space]?.allocations, show: count },
    { title: "Reserved", help: "The most that the allocator had reserved", value: (row) => row.memory[space]?.reserved_peak_bytes, show: size },
    {
      title: "All threads",
      help: "The most that the whole process rose during a call",
      value: (row) => row.memory[space]?.process_rise_bytes,
      show: (bytes, row) => peak(bytes, row.memory[space]?.precision),
    },
  ];
  const remark = (/** @type {Scope} */ row) =>
    [row.open_calls > 0 && `${count(row.open_calls)} open`, row.worst[space] && `worst: ${row.worst[space]}`].filter(Boolean).join("; ");
  const more = isRss ? [] : [...own, ...whereKnown.filter((column) => isKnown(scopes, column))];
  return table("Scope", scopes, [...always, ...more], remark);
}

/** @param {Space} space */
const inverseTable = (space) =>
  table("Name", space.by_name, [
    { title: "Rows", help: "Rows of the tree with this name", value: (row) => row.rows, show: count },
    { title: "Calls", value: (row) => row.calls, show: count },
    { title: "At the peak", help: "Held at the space's peak", value: (row) => row.at_peak_bytes, show: size },
    { title: "Net", help: "Allocated minus freed", value: (row) => row.net_bytes, show: change },
    { title: "Churn", help: "Allocated", value: (row) => row.allocated_bytes, show: size, hasBar: true },
  ]);

/** @param {Report} report @param {Space} space @param {View} chosen */
export function scopesCard(report, space, chosen) {
  if (!report.scopes.length) {
    const advice = "No scope was recorded. Name parts with #[profile_function] or profile_context!.";
    return card("scopes", "Scopes", [], element("p", { class: "faint" }, advice));
  }
  const isRss = space.name === "rss";
  const sums = "Net: allocated minus freed. Churn: allocated.";
  const treeLegend = `Figures include children. Peak: the most that one call held. Holds: allocated in it, and alive now. ${sums}`;
  const views = [
    { ...scopeTree(report.scopes, report.spaces.indexOf(space), isRss, report.process?.unfinished_at_unix_ns != null), legend: isRss ? RSS_LEGEND : treeLegend },
    { ...inverseTable(space), legend: `What scopes did themselves, without their children, summed by name. ${sums}` },
  ];
  const query = searchBox("scopes", chosen.searches);
  const body = element("div", {});
  /** @param {number} which */
  const show = (which) => {
    const { view, search, legend } = views[which];
    query.connect(search);
    fill(body, [view, note(`${legend} A dash: not measured.`)]);
  };
  show(0);
  return card("scopes", "Scopes", [query.box, space.by_name.length > 0 && choices("View", ["Tree", "By name"], 0, show)], body);
}
