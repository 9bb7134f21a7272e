// The page: its header, and the cards of the space that is chosen.
import { blocksCard } from "./blocks.js";
import { footprintCard, methodsCard, predictionsCard, reconciliationCards, threadsCard } from "./details.js";
import { button, choices, element, fill, note } from "./dom.js";
import { flameCard } from "./flame.js";
import { peak, printable } from "./format.js";
import { keepersCard } from "./keepers.js";
import { alerts, totals } from "./overview.js";
import { largestOwners } from "./owners.js";
import { scopesCard } from "./scopes.js";
import { rolesCard, sitesCard } from "./sites.js";
import { timelineCard } from "./timeline.js";
/** @import { Report, Space, View } from "./data.js" */
/** @import { GoTo } from "./overview.js" */

const THEME_KEY = "gpumemprof-theme";

/** @param {Report} report @param {Space} space @param {View} chosen @param {GoTo} goTo */
function cardsOf(report, space, chosen, goTo) {
  const owners = largestOwners(report, space);
  return [
    totals(report, space),
    rolesCard(space, (role) => goTo(space.name, "sites", `(${role})`)),
    keepersCard(space),
    timelineCard(report, space, owners, chosen),
    blocksCard(report, space, chosen),
    flameCard(report, space, owners),
    scopesCard(report, space, chosen),
    sitesCard(space, chosen),
    element("div", { class: "columns" }, predictionsCard(space), threadsCard(report, space)),
  ];
}

/** A browser may refuse storage to a file. @param {(storage: Storage) => string | null | void} use */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function themeSwitch() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const repaint = () => document.querySelectorAll("canvas").forEach((canvas) => canvas.dispatchEvent(new Event("repaint")));
  system.onchange = repaint;
  const { dataset } = document.documentElement;
  const saved = withStorage((storage) => storage.getItem(THEME_KEY));
  if (saved) dataset.theme = saved;
  const flip = () => {
    const isDark = dataset.theme ? dataset.theme === "dark" : system.matches;
    const theme = (dataset.theme = isDark ? "light" : "dark");
    withStorage((storage) => storage.setItem(THEME_KEY, theme));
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
  /** @type {View} */
  const chosen = { searches: {} };
  const first = main ?? measured.at(0) ?? report.spaces.at(0);
  const names = measured.map((space) => space.name);
  const show = (/** @type {Space} */ space) => fill(cards, cardsOf(report, space, chosen, goTo));
  const spaces = first && measured.length > 1 && choices("Space", names, measured.indexOf(first), (at) => show(measured[at]));
  /** @type {GoTo} */
  function goTo(space, id, search) {
    if (search !== undefined) chosen.searches[id] = search;
    if (spaces) spaces.querySelectorAll("button")[names.indexOf(space)].click();
    else show(measured[0]);
    const target = cards.querySelector(`[data-card=${id}]`);
    target?.scrollIntoView();
    /** @type {HTMLElement | null | undefined} */ (target?.querySelector("input, canvas, summary"))?.focus({ preventScroll: true });
  }
  if (first) show(first);
  const brand = element("p", { class: "faint" }, element("span", { class: "brand" }, "gpumemprof"), origin);
  document.body.append(
    element("header", { class: "bar" }, element("div", {}, brand, element("h1", {}, headline)), spaces, themeSwitch()),
    element(
      "main",
      {},
      alerts(report, goTo),
      cards,
      ...report.footprints.map(footprintCard),
      element("div", { class: "columns" }, ...report.spaces.flatMap(reconciliationCards), methodsCard(report)),
    ),
    element("footer", {}, note(`gpumemprof ${report.version}. Sizes are in base 1024.`)),
  );
  document.onkeydown = (event) => {
    const query = document.querySelector("input");
    if (event.key !== "/" || !query || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    query.focus();
  };
}

showReport(JSON.parse(document.getElementById("data")?.textContent ?? ""));
