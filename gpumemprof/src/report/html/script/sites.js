// What the peak consists of by role, and every site.
import { card, element, note, searchBox } from "./dom.js";
import { estimated, percent, size } from "./format.js";
import { table } from "./table.js";
/** @import { Role, Site, Space, View } from "./data.js" */

/** @type {Record<Role, string>} */
const ROLE_COLOURS = { kept: "var(--owner-0)", growing: "var(--owner-3)", accumulating: "var(--owner-1)", transient: "var(--owner-2)" };

/** @param {Space} space @param {(role: Role) => void} showSites */
export function rolesCard({ roles, peak_bytes: highest }, showSites) {
  if (!roles.length || highest == null) return null;
  const rest = Math.max(0, roles.reduce((left, { bytes }) => left - bytes, highest));
  const lengths = roles.map(({ role, bytes }) => element("div", { title: role, style: `flex: ${bytes} 0 0; background: ${ROLE_COLOURS[role]}` }));
  const meter = element("div", { class: "meter" }, ...lengths, element("div", { style: `flex: ${rest} 0 0; background: var(--rest)` }));
  const lines = roles.map(({ role, meaning, bytes, mostly }) => {
    const line = element(
      "button",
      { class: "role", title: `Show the sites that are ${role}` },
      element("span", { class: "swatch", style: `background: ${ROLE_COLOURS[role]}` }),
      element("strong", {}, `${size(bytes)} ${role}`),
      element("span", { class: "faint" }, `${percent(bytes, highest)}, ${meaning}`),
      element("code", {}, mostly),
    );
    line.onclick = () => showSites(role);
    return line;
  });
  return card("roles", "What the peak consists of", [], meter, ...lines);
}

/** @param {Space} space @param {View} chosen */
export function sitesCard({ sites }, chosen) {
  if (!sites.length) return null;
  const remark = (/** @type {Site} */ site) => [site.role && `(${site.role})`, site.place].filter(Boolean).join(" ");
  const { view, search } = table(
    "Site",
    sites,
    [
      { title: "At the peak", value: (site) => site.at_peak[0], show: (_, site) => estimated(site.at_peak), hasBar: true },
      { title: "At the end", value: (site) => site.alive[0], show: (_, site) => estimated(site.alive) },
      { title: "Churn", help: "Allocated in all, estimated where blocks are small", value: (site) => site.allocated_bytes, show: size },
    ],
    remark,
  );
  const query = searchBox("sites", chosen.searches);
  query.connect(search);
  return card("sites", "Sites", [query.box], view, note("A site is a scope and a call stack. ~: estimated from a sample."));
}
