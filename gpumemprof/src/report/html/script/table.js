// A table of rows or of a tree: sortable, searchable, and drawn a page at a time.
import { button, element, fill } from "./dom.js";
import { count, printable } from "./format.js";
import { familyOf } from "./owners.js";
/** @import { Figure } from "./data.js" */

const PAGE_ROWS = 300;
const ROWS_OPEN_AT_FIRST = 24;
const NAME_ORDER = new Intl.Collator("en", { numeric: true });

/** Paths are written with `>` or `›`, and quoted in backticks. @param {string} text */
const searchable = (text) => printable(text).toLowerCase().replace(/ ?[>›] ?/g, ">").replaceAll("`", "");

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [help]
 * @property {(row: Row) => Figure} value
 * @property {(value: Figure, row: Row) => string} show
 * @property {boolean} [hasBar]
 */

/**
 * @template {{name: string, children?: Row[]}} Row
 * @param {string} title @param {Row[]} roots @param {Column<Row>[]} columns
 * @param {(row: Row) => string} [remark] What is said after a row's name.
 */
export function table(title, roots, columns, remark = () => "") {
  const all = [...roots];
  for (const row of all) for (const child of row.children ?? []) all.push(child);
  const isTree = all.length > roots.length;
  const largest = columns.map((column) => all.reduce((most, row) => Math.max(most, column.value(row) ?? 0), 1));

  let open = openAtFirst(roots);
  /** The rows that a search leaves. @type {Set<Row> | undefined} */
  let found;
  /** Column 0 is the name. @type {{column: number, sign: number} | undefined} */
  let order;
  let limit = PAGE_ROWS;
  /** @type {{row: Row, depth: number}[]} */
  let listed = [];

  /** @param {Row} a @param {Row} b */
  function compare(a, b) {
    if (!order) return 0;
    if (order.column === 0) return order.sign * NAME_ORDER.compare(a.name, b.name);
    const [x, y] = [columns[order.column - 1].value(a), columns[order.column - 1].value(b)];
    // What was not measured is neither large nor small, so it goes last both ways.
    return x == null || y == null ? Number(x == null) - Number(y == null) : order.sign * (x - y);
  }

  /** @param {Row[]} siblings @param {number} depth */
  function list(siblings, depth) {
    for (const row of siblings.filter((sibling) => !found || found.has(sibling)).sort(compare)) {
      listed.push({ row, depth });
      if (open.has(row)) list(row.children ?? [], depth + 1);
    }
  }

  /** @param {{row: Row, depth: number}} entry @param {number} at */
  function line({ row, depth }, at) {
    const name = element(
      "td",
      { style: `padding-left: ${Math.min(depth, 24) * 16}px`, title: `${row.name} ${remark(row)}`.trim() },
      element("bdi", {}, row.name),
      remark(row) && element("small", {}, remark(row)),
    );
    const cells = columns.map((column, index) => {
      const value = column.value(row);
      const bar = column.hasBar && value != null && { class: "share", style: `--share: ${(100 * value) / largest[index]}%` };
      return element("td", bar || {}, column.show(value, row));
    });
    const made = element("tr", { tabindex: at ? -1 : 0, "aria-level": isTree ? depth + 1 : undefined }, name, ...cells);
    if (row.children?.length) {
      made.setAttribute("aria-expanded", String(open.has(row)));
      made.onclick = () => toggle(at);
    }
    made.onkeydown = (event) => press(event, at);
    return made;
  }

  function draw() {
    listed = [];
    list(roots, 0);
    fill(body, listed.slice(0, limit).map(line));
    more.hidden = listed.length <= limit;
    fill(status, [listed.length ? !more.hidden && `${count(limit)} of ${count(listed.length)} rows ` : "Nothing matches."]);
  }

  /** @param {number} at */
  function focus(at) {
    const row = body.rows.item(Math.max(0, Math.min(at, body.rows.length - 1)));
    for (const other of body.rows) other.tabIndex = other === row ? 0 : -1;
    row?.focus();
  }

  /** @param {number} at */
  function toggle(at) {
    if (!open.delete(listed[at].row)) open.add(listed[at].row);
    draw();
    focus(at);
  }

  /** @param {KeyboardEvent} event @param {number} at */
  function press(event, at) {
    const { row, depth } = listed[at];
    const isOpen = row.children?.length ? open.has(row) : undefined;
    const parent = () => listed.findLastIndex((other, index) => index < at && other.depth < depth);
    /** @type {Partial<Record<string, () => void>>} */
    const actions = {
      ArrowDown: () => focus(at + 1),
      ArrowUp: () => focus(at - 1),
      Home: () => focus(0),
      End: () => focus(Infinity),
      Enter: () => toggle(at),
      ArrowRight: () => (isOpen === false ? toggle(at) : focus(isOpen ? at + 1 : at)),
      ArrowLeft: () => (isOpen ? toggle(at) : focus(depth ? parent() : at)),
    };
    const action = actions[event.key];
    if (!action || event.altKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  /** Largest first (names from A), then the reverse, then as it was. @param {number} column */
  function sortBy(column) {
    const first = column ? -1 : 1;
    if (order?.column !== column) order = { column, sign: first };
    else order = order.sign === first ? { column, sign: -first } : undefined;
    headings.forEach((heading, at) => {
      heading.ariaSort = order?.column === at ? (order.sign > 0 ? "ascending" : "descending") : null;
    });
    draw();
  }

  /** @type {Map<Row, string>} */
  const texts = new Map();
  /** @param {Row} row */
  function textOf(row) {
    if (!texts.has(row)) texts.set(row, searchable(`${row.name} ${remark(row)}`));
    return texts.get(row) ?? "";
  }

  /** A `#` stands for any number, as in findings. @param {Row} row @param {string} part */
  const has = (row, part) => textOf(row).includes(part) || (part.includes("#") && familyOf(textOf(row)).includes(familyOf(part)));

  /** Leaves the rows that match, opened up to them and with their children. @param {string} text */
  function search(text) {
    const wanted = searchable(text.trim());
    const steps = wanted.split(">");
    /** @type {Set<Row>} */
    const kept = new Set();
    open = wanted ? new Set() : openAtFirst(roots);
    /** @param {Row[]} way Whether it ends in the path that is wanted. */
    const endsInPath = (way) =>
      steps.length > 1 && steps.length <= way.length && way.slice(-steps.length).every((row, at) => has(row, steps[at]));
    /** @param {Row[]} way @param {boolean} isInMatch @returns {boolean} */
    const visit = (way, isInMatch) => {
      const row = way[way.length - 1];
      const matches = has(row, wanted) || endsInPath(way);
      const holdsMatch = (row.children ?? []).map((child) => visit([...way, child], isInMatch || matches)).includes(true);
      if (holdsMatch) open.add(row);
      if (holdsMatch || matches || isInMatch) kept.add(row);
      return holdsMatch || matches;
    };
    if (wanted) for (const root of roots) visit([root], false);
    found = wanted ? kept : undefined;
    limit = PAGE_ROWS;
    draw();
  }

  const headings = [{ title, help: undefined }, ...columns].map((column, at) => {
    const sorter = element("button", { title: column.help }, column.title);
    sorter.onclick = () => sortBy(at);
    return element("th", { scope: "col" }, sorter);
  });
  const body = element("tbody", {});
  const status = element("span", { role: "status" });
  const more = button("Show more", () => {
    const next = limit;
    limit *= 2;
    draw();
    focus(next);
  });
  const head = element("thead", {}, element("tr", {}, ...headings));
  const grid = element("table", { role: isTree ? "treegrid" : "grid", "aria-label": title }, head, body);
  const view = element("div", {}, element("div", { class: "scroll" }, grid), element("p", { class: "note" }, status, more));
  draw();
  return { view, search };
}

/**
 * As many whole levels as fit on a screen.
 * @template {{children?: Row[]}} Row
 * @param {Row[]} roots
 */
function openAtFirst(roots) {
  /** @type {Set<Row>} */
  const open = new Set();
  for (let level = roots, shown = roots.length; level.length; ) {
    const below = level.flatMap((row) => row.children ?? []);
    shown += below.length;
    if (shown > ROWS_OPEN_AT_FIRST && level.length > 1) break;
    for (const row of level) open.add(row);
    level = below;
  }
  return open;
}
