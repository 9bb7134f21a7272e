// Who keeps a space's memory alive.
import { card, element, note, prose, proseNote } from "./dom.js";
import { pathName, size } from "./format.js";
import { table } from "./table.js";
/** @import { Space } from "./data.js" */

/** @param {Space} space */
export function keepersCard({ keepers }) {
  if (!keepers) return null;
  const chains = keepers.chains.map(({ is_leak, sentence, steps, details }) =>
    element(
      "div",
      { class: is_leak ? "entry leak" : "entry" },
      element("h3", {}, ...prose(sentence)),
      note(`in ${pathName(steps)}`),
      ...details.map((detail) => element("p", {}, ...prose(detail))),
    ),
  );
  const { view } = table("Keeper", keepers.tree, [
    { title: "Keeps", help: "What would be freed if its blocks went", value: (row) => row.bytes, show: size, hasBar: true },
    { title: "Itself", value: (row) => row.own_bytes, show: size },
    { title: "Growing", help: "The part that comes from leaking sites", value: (row) => row.growing_bytes, show: size },
  ]);
  const all = element("details", { class: "entry" }, element("summary", {}, "Every keeper, under what keeps it"), view);
  return card("keepers", "Who keeps it", [element("span", { class: "faint" }, keepers.level)], ...chains, all, proseNote(keepers.caveat));
}
