// The HTML report in headless Chromium: $CHROMIUM, or the `chromium` on the PATH.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { writePages } from "./pages.js";
/** @import { Page } from "playwright-core" */

const folder = mkdtempSync(join(tmpdir(), "gpumemprof-pages-"));
writePages(folder);
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

/**
 * A test on a page, which also fails if the page logs, throws or requests anything.
 * @param {string} name @param {string} title @param {(page: Page) => Promise<void>} check
 */
function onPage(name, title, check) {
  test(title, async (context) => {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, offline: true });
    context.after(() => page.close());
    const url = pathToFileURL(join(folder, `${name}.html`)).href;
    /** @type {string[]} */
    const complaints = [];
    page.on("console", (message) => complaints.push(message.text()));
    page.on("pageerror", (error) => complaints.push(String(error)));
    page.on("request", (request) => request.url() !== url && complaints.push(request.url()));
    await page.goto(url);
    assert.deepEqual(complaints, []);
    await check(page);
    assert.doesNotMatch(await page.locator("main").innerText(), /NaN|undefined|null|Infinity|\[object/);
    assert.deepEqual(complaints, []);
  });
}

/** @param {Page} page @param {string} selector */
const text = async (page, selector) => (await page.locator(selector).allInnerTexts()).join(" ").replace(/\s+/g, " ");
/** @param {Page} page */
const names = (page) => page.locator("[data-card=scopes] bdi").allTextContents();
/** @param {Page} page @param {string} name */
const click = (page, name) => page.getByRole("button", { name, exact: true }).click();
/** @param {Page} page @param {string} name */
const cells = (page, name) =>
  page.locator("[data-card=scopes] tr", { has: page.getByText(name, { exact: true }) }).locator("td:not(:first-child)").allTextContents();
/** @param {Page} page @param {string[]} keys */
async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

onPage("saved", "trouble comes first, and figures read as in the text report", async (page) => {
  assert.equal(await text(page, "h1"), "Peak 60.00 MB in heap");
  assert.deepEqual((await page.locator("h2").allTextContents()).slice(0, 3), ["Out of memory in heap", "growth in heap", "Memory over time"]);
  assert.match(await text(page, ".danger"), /24\.00 PB failed with 56\.00 MB in use: finish › save \(format = raw\)/);
  assert.deepEqual(await cells(page, "step"), ["50", "1.38 ms", "5.00 MB", "0 B", "+50.00 MB", "150.00 MB", "90", "5.00 MB"]);
  assert.match(await text(page, "[data-card=timeline]"), /No timeline was recorded/);
  assert.match(await text(page, "[data-card=predictions]"), /peak ≈ 1\.00 MB × n \+ 1\.00 MB 22\.76 GB fits n up to 32 at least/);
  assert.match(await text(page, "[data-card=reconciliation]"), /-11\.19 MB = this process, as top shows it 6\.52 MB/);
  assert.match(await text(page, "[data-card=threads]"), /main 1 0 60\.00 MB/);
  assert.match(await text(page, "[data-card=methods]"), /no NVIDIA driver is loaded/);
});

onPage("saved", "the tree sorts, folds and is searched, by mouse and by keys", async (page) => {
  await click(page, "Peak");
  assert.deepEqual(await names(page), ["finish", "step", "save", "load", "batch_#", "forward"]);
  await page.locator("[data-card=scopes]").getByRole("button", { name: /^Peak/ }).press("Enter");
  assert.deepEqual(await names(page), ["batch_#", "forward", "load", "finish", "save", "step"]);
  await page.getByRole("button", { name: "All threads" }).focus();
  await press(page, "Tab", "ArrowLeft", "End", "ArrowLeft", "ArrowLeft");
  assert.deepEqual(await names(page), ["batch_#", "load", "finish"]);
  await press(page, "ArrowRight");
  await page.locator("bdi", { hasText: "batch_#" }).click();
  assert.equal((await names(page)).length, 6);
  await press(page, "/", "S", "t", "e");
  assert.deepEqual(await names(page), ["finish", "step"]);
  await click(page, "By name");
  assert.deepEqual(await names(page), ["step"]);
  await page.getByRole("searchbox").fill("absent");
  assert.match(await text(page, "[data-card=scopes]"), /Nothing matches/);
});

onPage("saved", "the flame graph is to scale, and zooms", async (page) => {
  const share = async (/** @type {RegExp} */ name) => {
    const [part, whole] = [await page.getByRole("button", { name }).boundingBox(), await page.locator(".flame").boundingBox()];
    return ((part?.width ?? 0) / (whole?.width ?? 1)).toFixed(2);
  };
  assert.equal(await share(/^finish › step/), (54 / 60).toFixed(2));
  await page.getByRole("button", { name: /^heap: / }).focus();
  await press(page, "ArrowDown", "Enter");
  assert.equal(await share(/^finish › step/), (54 / 56).toFixed(2));
  await press(page, "Escape");
  await page.getByRole("button", { name: /^load/ }).click();
  assert.equal(await share(/^load/), "1.00");
  await click(page, "At the end");
  assert.match(await text(page, ".flame"), /\(blocks below 4 KiB\) · 1\.54 KB/);
});

onPage("spike", "the timeline draws a spike thinner than a pixel, and nothing before its first point", async (page) => {
  const heights = await page.locator("canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
    const data = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, 228).data ?? [];
    const columns = new Array(canvas.width).fill(0);
    for (let at = 0; at < data.length; at += 4) {
      const isColoured = data[at + 3] > 200 && Math.abs(data[at] - data[at + 2]) > 40;
      if (isColoured) columns[(at / 4) % canvas.width]++;
    }
    return columns;
  });
  assert.equal(heights[100], 0);
  assert.equal(Math.round(Math.max(...heights) / heights[300]), 60 / 4);
  assert.match(await text(page, ".legend"), /At 550 ms 60\.00 MB .* step 56\.00 MB load 4\.00 MB In step, a call of 200 ms/);
  await page.locator("canvas").press("Home");
  assert.match(await text(page, ".legend h3"), /–$/);
});

onPage("spike", "the timeline zooms by keys, by dragging and by a click on a call", async (page) => {
  const canvas = page.locator("canvas");
  await canvas.focus();
  await press(page, "+", "Shift+ArrowRight");
  assert.equal(await text(page, "[data-range]"), "275 ms to 775 ms");
  assert.match(await text(page, ".legend"), /At 600\.0 ms 4\.00 MB .* step – load 4\.00 MB/);
  await press(page, "0");
  const width = (await canvas.boundingBox())?.width ?? 0;
  const at = (/** @type {number} */ share, /** @type {number} */ y) => ({ x: 62 + share * (width - 62), y });
  await canvas.click({ position: at(0.45, 262) });
  assert.equal(await text(page, "[data-range]"), "400 ms to 600 ms");
  await click(page, "All");
  await canvas.dragTo(canvas, { sourcePosition: at(0.205, 99), targetPosition: at(0.805, 99) });
  assert.match(await text(page, "[data-range]"), /^20\d ms to 80\d ms$/);
});

onPage("killed", "a killed program says where it was, and what was not measured is never 0", async (page) => {
  assert.match(await text(page, ".alert >> nth=0"), /had not finished.*2001-09-09.*finish › step \(n = 4\)/);
  assert.match(await text(page, ".tiles"), /Peak of cuda:0 1\.12 KB At the end –/);
  assert.match(await text(page, ".flame"), /kernel · 1\.12 KB/);
  assert.deepEqual((await cells(page, "load")).slice(2), ["–", "0 B", "–", "–", "–"]);
  assert.match(await text(page, "[data-card=reconciliation] >> nth=0"), /context – – NVML is missing/);
  for (let direction = 0; direction < 2; direction++) {
    await page.locator("[data-card=scopes]").getByRole("button", { name: /^Peak/ }).click();
    assert.equal((await names(page))[0], "kernel");
  }
  await click(page, "rss");
  assert.match(await text(page, ".tiles"), /≥7\.74 MB/);
  assert.match(await text(page, "[data-card=flame]"), /only in exact spaces/);
});

onPage("odd", "every name stays text", async (page) => {
  const shown = ['a"b\'c', "</script><b id=x>", "<!--<script>", "two\\nlines", "\\u{1b}[31m\\u{202e}", "模型😀", "&amp;", "__proto__"];
  assert.deepEqual(await names(page), shown);
  assert.deepEqual(await page.locator(".flame button:not(.passage)").allTextContents(), shown.map((name) => `${name} · 1.00 MB`));
  assert.match(await text(page, ".legend"), /<\/script><b id=x> 4\.00 MB/);
  assert.equal(await page.locator("b").count(), 0);
});

onPage("large", "of 30,000 rows a page is drawn, and any can be found", async (page) => {
  assert.equal((await names(page)).length, 300);
  await click(page, "Show more");
  assert.equal((await names(page)).length, 600);
  await page.getByRole("searchbox").fill("leaf_29999");
  assert.deepEqual(await names(page), ["group_999", "leaf_29999"]);
  assert.ok((await page.locator(".flame button").count()) < 1500);
});

for (const name of ["empty", "bare"]) {
  onPage(name, `the ${name} summary makes a page without a figure`, async (page) => {
    assert.equal(await text(page, "h1"), "No peak was measured");
    assert.doesNotMatch(await text(page, "main"), /\b0 B/);
  });
}

onPage("live", "a real run has a timeline, one row for its norms, and its footprint", async (page) => {
  assert.match(await text(page, ".legend"), /norm 8\.00 MB/);
  assert.match(await text(page, ".legend"), /load 8\.00 MB/);
  await click(page, "By name");
  assert.deepEqual(await cells(page, "norm"), ["3", "3", "8.00 MB", "0 B", "14.00 MB"]);
  assert.match(await text(page, "[data-card=footprint]"), /2,097,152 8\.00 MB/);
});

onPage("spike", "the page follows the system's theme until it is switched, and fits a phone", async (page) => {
  const isDark = () => page.evaluate(() => parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128);
  assert.equal(await isDark(), false);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.equal(await isDark(), true);
  await click(page, "Switch between light and dark");
  assert.equal(await isDark(), false);
  await page.reload();
  assert.equal(await isDark(), false);
  await page.setViewportSize({ width: 380, height: 800 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380);
  for (const id of ["scopes", "threads"]) {
    const cell = (/** @type {string} */ which) => page.locator(`[data-card=${id}] tbody tr:first-child td:${which}-child`);
    await cell("last").scrollIntoViewIfNeeded();
    await page.locator(`[data-card=${id}] .scroll`).evaluate((box) => box.scrollTo(10_000, 0));
    const [name, last] = [await cell("first").boundingBox(), await cell("last").boundingBox()];
    assert.ok(name && last && name.x >= 0 && name.width > 100 && last.x >= name.x + name.width && last.x + last.width <= 380, id);
  }
});

/** @param {Page} page */
const siteNames = (page) => page.locator("[data-card=sites] bdi").allTextContents();

onPage("leak", "a finding leads to its scope, its site and its keeper, and a role to its sites", async (page) => {
  assert.deepEqual(await page.locator(".alert:not(.danger) p:first-of-type code").allTextContents(), ["finish > step"]);
  await click(page, "Its scope");
  assert.deepEqual(await names(page), ["finish", "step"]);
  await click(page, "Its site");
  assert.deepEqual(await siteNames(page), ["finish > step › forward"]);
  assert.match(await text(page, "[data-card=roles]"), /4\.00 MB kept .* 50\.00 MB growing 83\.3%, a leak/);
  await page.getByRole("button", { name: /4\.00 MB kept/ }).click();
  assert.deepEqual(await siteNames(page), ["load › read_weights"]);
  await click(page, "Who keeps it");
  await press(page, "Enter");
  assert.match(await text(page, "[data-card=keepers]"), /growing: the Vec grown at src\/main\.rs:12 keeps 50\.00 MB made in forward/);
  assert.deepEqual(await page.locator("[data-card=keepers] tr[aria-level='2'] bdi").allTextContents(), ["the 50 Vec blocks made at src/main.rs:11"]);
  assert.match(await text(page, ".danger"), /the first of 1,234.*the latest of 1,234/);
});

onPage("saved", "a path is found as a finding writes it, and the flame graph's arrows go their own ways", async (page) => {
  for (const [path, rows] of [["`finish > step`", ["finish", "step"]], ["batch_# › forward", ["batch_#", "forward"]], ["load > step", []]]) {
    await page.getByRole("searchbox").fill(String(path));
    assert.deepEqual(await names(page), rows);
  }
  const focused = async () => (await page.locator(":focus").getAttribute("aria-label"))?.split(":")[0];
  await page.getByRole("button", { name: /^heap: / }).focus();
  for (const [key, name] of [["Down", "finish"], ["Down", "finish › step"], ["Up", "finish"], ["Right", "load"], ["Up", "heap"]]) {
    await press(page, `Arrow${key}`);
    assert.equal(await focused(), name);
  }
});

onPage("sites", "of 100,000 sites a page is drawn, and any can be found", async (page) => {
  assert.equal((await siteNames(page)).length, 300);
  await page.getByRole("searchbox", { name: "Search sites" }).fill("function_77777");
  assert.deepEqual(await siteNames(page), ["module_77 › function_77777"]);
  assert.ok((await page.locator("main *").count()) < 5000);
});

onPage("twins", "owners that end alike are named by where they part", async (page) => {
  assert.match(await text(page, ".legend"), /… › decoder › … › get 56\.00 MB … › encoder › … › get 4\.00 MB/);
});

onPage("long", "hours read as hours, every byte is in a band, and polls are not calls", async (page) => {
  const legend = await text(page, ".legend");
  assert.equal(legend.match(/ 8\.00 MB/g)?.length, 12);
  assert.match(legend, /97\.00 MB everything else 1\.00 MB .* In a, one poll of 1\.00 h/);
  assert.match(await text(page, ".flame"), /heap · 1\.54 KB/);
  await page.locator("canvas").press("End");
  await press(page, "+");
  await page.getByRole("searchbox").fill("load");
  await click(page, "rss");
  assert.equal(await text(page, "[data-range]"), "2.50 h to 5.00 h");
  assert.deepEqual(await names(page), ["load"]);
});

/** How much of the canvas at a point is covered, and how strong its colour is. @param {Page} page @param {string} id @param {number} x @param {number} y */
const pixel = (page, id, x, y) =>
  page.locator(`[data-card=${id}] canvas`).evaluate((/** @type {HTMLCanvasElement} */ canvas, [across, down]) => {
    const copy = new OffscreenCanvas(1, 1).getContext("2d");
    copy?.drawImage(canvas, -Math.round(across * canvas.width), -down);
    const [red, , blue, alpha] = copy?.getImageData(0, 0, 1, 1).data ?? [];
    return alpha < 200 ? "empty" : Math.abs(red - blue) > 40 ? "colour" : "grey";
  }, [x, y]);

onPage("spike", "an owner that dwarfs the rest can be hidden", async (page) => {
  assert.equal(await pixel(page, "timeline", 0.3, 100), "empty");
  await page.getByRole("button", { name: /^step 56/ }).click();
  assert.equal(await pixel(page, "timeline", 0.3, 100), "colour");
  await press(page, "Enter");
  assert.equal(await pixel(page, "timeline", 0.3, 100), "empty");
});

onPage("device", "blocks lie at their times and addresses within their segment", async (page) => {
  await click(page, "Its blocks");
  await press(page, "ArrowRight", "ArrowRight");
  assert.match(await text(page, "[data-card=blocks]"), /A block of 1\.00 MB, from 0 ns to 500 ns, made in load › upload/);
  const corners = await Promise.all([[0.25, 30], [0.75, 30], [0.25, 250], [0.75, 250]].map(([x, y]) => pixel(page, "blocks", x, y)));
  assert.deepEqual(corners, ["grey", "colour", "colour", "grey"]);
});
