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
  assert.deepEqual(await cells(page, "step"), ["50", "1.38 ms", "5.00 MB", "+50.00 MB", "150.00 MB", "90", "5.00 MB"]);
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
  assert.deepEqual((await cells(page, "load")).slice(2), ["–", "–", "–", "–"]);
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
  await page.setViewportSize({ width: 380, height: 800 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380);
});
