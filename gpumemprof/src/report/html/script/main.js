// The page: its header, and the cards of the space that is chosen.
import { footprintCard, methodsCard, predictionsCard, reconciliationCards, threadsCard } from "./details.js";
import { button, choices, element, fill, note } from "./dom.js";
import { flameCard } from "./flame.js";
import { peak, printable } from "./format.js";
import { alerts, totals } from "./overview.js";
import { largestOwners } from "./owners.js";
import { scopesCard } from "./scopes.js";
import { timelineCard } from "./timeline.js";
/** @import { Report, Space } from "./data.js" */

/** @param {Report} report @param {Space} space */
function cardsOf(report, space) {
  const owners = largestOwners(report, space);
  return [
    totals(report, space),
    timelineCard(report, space, owners),
    flameCard(report, space, owners),
    scopesCard(report, space),
    element("div", { class: "columns" }, predictionsCard(space), threadsCard(report, space)),
  ];
}

function themeSwitch() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const repaint = () => document.querySelector("canvas")?.dispatchEvent(new Event("repaint"));
  system.onchange = repaint;
  const { dataset } = document.documentElement;
  const flip = () => {
    const isDark = dataset.theme ? dataset.theme === "dark" : system.matches;
    dataset.theme = isDark ? "light" : "dark";
    repaint();
  };
  return button("◐", flip, "Switch between light and dark");
}

/** @param {Report} report */
function showReport(report) {
  const measured = report.spaces.filter((space) => space.precision !== "unavailable");
  const main = measured.find((space) => space.name === report.peak_space);
  const headline = main?.peak_bytes == null ? "No peak was measured" : `Peak ${peak(main.peak_bytes, main.precision)} in ${main.name}`;
  const { process } = report;
  const origin = process ? ` · ${process.program}${process.rank == null ? "" : `, rank ${process.rank}`}` : "";
  document.title = printable(`${headline}${origin} · gpumemprof`);

  const cards = element("div", { class: "stack" });
  const first = main ?? measured.at(0) ?? report.spaces.at(0);
  if (first) fill(cards, cardsOf(report, first));
  const names = measured.map((space) => space.name);
  const spaces = first && measured.length > 1 && choices("Space", names, measured.indexOf(first), (at) => fill(cards, cardsOf(report, measured[at])));
  const brand = element("p", { class: "faint" }, element("span", { class: "brand" }, "gpumemprof"), origin);
  document.body.append(
    element("header", { class: "bar" }, element("div", {}, brand, element("h1", {}, headline)), spaces, themeSwitch()),
    element(
      "main",
      {},
      alerts(report),
      cards,
      ...report.footprints.map(footprintCard),
      element("div", { class: "columns" }, ...report.spaces.flatMap(reconciliationCards), methodsCard(report)),
    ),
    element("footer", {}, note(`gpumemprof ${report.version}. Sizes are in base 1024.`)),
  );
  document.onkeydown = (event) => {
    const query = document.querySelector("input");
    if (event.key !== "/" || !query || event.target === query) return;
    event.preventDefault();
    query.focus();
  };
}

showReport(JSON.parse(document.getElementById("data")?.textContent ?? ""));
