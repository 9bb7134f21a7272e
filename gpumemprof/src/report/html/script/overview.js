// What is read first: how the run went wrong, if it did, and a space's totals.
import { button, element, pair, prose } from "./dom.js";
import { count, duration, pathName, peak, percent, size } from "./format.js";
/** @import { Child } from "./dom.js" */
/** @import { Failure, Finding, OpenScope, Process, Report, Space } from "./data.js" */

/** @param {string} tone @param {string} title @param {Child[]} body */
const notice = (tone, title, ...body) => element("section", { class: `card alert ${tone}` }, element("h2", {}, title), ...body);

/** @param {OpenScope[]} scopes */
function openPath(scopes) {
  const names = scopes.map(({ name, tags = {} }) => {
    const values = Object.entries(tags).map(([key, value]) => `${key} = ${value}`);
    return values.length ? `${name} (${values.join(", ")})` : name;
  });
  return element("code", {}, pathName(names));
}

/** @param {Process} process */
function unfinished({ unfinished_at_unix_ns: at, open_scopes: open = [], elapsed_ns }) {
  if (at == null && !open.length) return null;
  const written = at == null ? "" : ` The rest is from ${duration(elapsed_ns)} into the run, at ${new Date(at / 1e6).toISOString()}.`;
  return notice(
    "danger",
    "The program had not finished",
    element("p", {}, `It was killed, or is still running. Levels, holders and open scopes are from its last moment.${written}`),
    ...open.map((scopes) => element("p", {}, "A thread was in ", openPath(scopes))),
  );
}

/** @param {Report} report @param {Failure} failure @param {number} at */
function outOfMemory({ failures, spaces }, failure, at) {
  const times = spaces.find((space) => space.name === failure.space)?.failed_allocations ?? 0;
  const order = failures.length > 1 ? ` (the ${at ? "latest" : "first"}${times > 1 ? ` of ${count(times)}` : ""})` : "";
  const request = `A request for ${size(failure.requested_bytes)} failed with ${size(failure.live_bytes)} in use: `;
  return notice(
    "danger",
    `Out of memory in ${failure.space}${order}`,
    element("p", {}, request, openPath(failure.open_scopes)),
    failure.room != null && element("p", {}, `${failure.room[0].toUpperCase()}${failure.room.slice(1)}.`),
    failure.site.length > 0 && element("p", {}, "Asked for by ", element("code", {}, pathName(failure.site))),
    ...failure.holders.map((holder) => pair(`held by ${pathName(holder.path)}`, size(holder.bytes))),
  );
}

/** @typedef {(space: string, card: string, search?: string) => void} GoTo */

/** @param {Report} report @param {Finding} finding @param {GoTo} goTo */
function links(report, { kind, space, path, site_row }, goTo) {
  const found = report.spaces.find(({ name }) => name === space);
  if (!found || found.precision === "unavailable") return null;
  return element(
    "p",
    { class: "choices" },
    !!path?.length && report.scopes.length > 0 && button("Its scope", () => goTo(space, "scopes", path.join(" > "))),
    site_row != null && button("Its site", () => goTo(space, "sites", site_row)),
    kind === "growth" && found.keepers && button("Who keeps it", () => goTo(space, "keepers")),
    !!found.blocks?.pieces.length && button("Its blocks", () => goTo(space, "blocks")),
  );
}

/** @param {Report} report @param {GoTo} goTo */
export function alerts(report, goTo) {
  const findings = report.findings.map((finding) =>
    notice(
      "",
      `${finding.kind} in ${finding.space}`,
      element("p", {}, ...prose(finding.message)),
      finding.site.length > 0 && element("p", {}, "Allocated by ", element("code", {}, pathName(finding.site))),
      element("p", { class: "faint" }, ...prose(finding.remedy)),
      links(report, finding, goTo),
    ),
  );
  const ending = report.process && unfinished(report.process);
  return element("div", { class: "stack" }, ending, ...report.failures.map((failure, at) => outOfMemory(report, failure, at)), ...findings);
}

/** @param {Report} report @param {Space} space */
export function totals(report, space) {
  /** @param {string} title @param {string} figure @param {Child} [detail] */
  const tile = (title, figure, detail) =>
    element("div", {}, element("dt", {}, title), element("dd", {}, figure, element("small", {}, detail)));
  const { peak_bytes: highest, capacity_bytes: capacity, open_at_peak: open = [] } = space;
  const during = open.length > 0 && `in ${open[0].at(-1)}${open.length > 1 ? ` and ${open.length - 1} more` : ""}`;
  return element(
    "dl",
    { class: "card tiles" },
    tile(`Peak of ${space.name}`, peak(highest, space.precision), during),
    tile("At the end", size(space.live_bytes)),
    space.allocated_bytes != null &&
      tile("Allocated in all", size(space.allocated_bytes), space.allocations != null && `in ${count(space.allocations)} blocks`),
    space.reserved_peak_bytes != null && tile("Most reserved", size(space.reserved_peak_bytes)),
    capacity != null && tile("Capacity", size(capacity), highest != null && `the peak is ${percent(highest, capacity)} of it`),
    !!space.failed_allocations && tile("Failed allocations", count(space.failed_allocations)),
    report.process && tile("Duration", duration(report.process.elapsed_ns)),
    tile("Precision", space.precision, [space.device_name, space.within && `part of ${space.within}`].filter(Boolean).join(", ")),
  );
}
