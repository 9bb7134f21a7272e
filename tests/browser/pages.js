// The summaries that the tests open, made into pages by the library itself.
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export const MB = 2 ** 20;
export const ODD_NAMES = ['a"b\'c', "</script><b id=x>", "<!--<script>", "two\nlines", "\x1b[31m\u202e", "模型😀", "&amp;", "__proto__"];

const saved = () => JSON.parse(readFileSync(new URL("../fixtures/summary-v1.json", import.meta.url), "utf8"));

/** @param {string[]} path @param {number} bytes */
function row(path, bytes, space = "heap") {
  const rise = { peak_bytes: bytes, process_peak_bytes: bytes, process_rise_bytes: bytes };
  return { path, calls: 1, total_ns: 1000, memory: { [space]: { precision: "exact", net_bytes: 0, allocated_bytes: bytes, ...rise } } };
}

/** 20,000 points over a second: `load` holds 4 MB throughout, and `step` 56 MB for a nanosecond. */
function spike() {
  const points = Array.from({ length: 20_000 }, (_, at) => ({ ns: 1e8 + at * 45_000, bytes: 4 * MB, held: [[0, 4 * MB]] }));
  points.splice(10_000, 0, { ns: 55e7 - 1, bytes: 60 * MB, held: [[0, 4 * MB], [1, 56 * MB]] });
  const slices = [{ path: 0, start_ns: 0, end_ns: 1e8 }, { path: 1, start_ns: 4e8, end_ns: 6e8 }];
  const threads = [{ id: 1, name: "main", slices }];
  return { ...saved(), timeline: { end_ns: 1e9, is_thinned: false, paths: [["load"], ["step"]], threads, levels: [{ space: "heap", points }] } };
}

function twins() {
  const summary = spike();
  summary.timeline.paths = ["encoder", "decoder"].map((part) => ["main", part, "block", "linear", "get"]);
  return summary;
}

function killed() {
  const summary = saved();
  summary.peak_space = "cuda:0";
  const terms = [{ key: "a", label: "context", bytes: null, reason: "NVML is missing" }];
  summary.spaces[0] = { name: "cuda:0", precision: "exact", peak_bytes: 1152, live_bytes: null, reconciliation: { moment: "now", terms } };
  summary.scopes.push(row(["kernel"], 1152, "cuda:0"));
  const open_scopes = [[{ name: "finish" }, { name: "step", tags: { n: 4 } }]];
  summary.alive.push({ space: "cuda:0", path: ["kernel"], bytes: 1152, blocks: 1 });
  return { ...summary, process: { program: "train", pid: 1, rank: 3, elapsed_ns: 5, unfinished_at_unix_ns: 1e18, open_scopes } };
}

function odd() {
  const summary = spike();
  summary.timeline.paths = [[ODD_NAMES[1]], [ODD_NAMES[2]]];
  summary.findings[0].message = ODD_NAMES.join("`");
  const at_peak = ODD_NAMES.map((name) => ({ space: "heap", path: [name], bytes: MB, blocks: 1 }));
  return { ...summary, at_peak, scopes: ODD_NAMES.map((name) => row([name], MB)) };
}

function large() {
  const scopes = Array.from({ length: 30_000 }, (_, at) => row([`group_${at % 1000}`, `leaf_${at}`], at + 1));
  return { ...saved(), scopes, at_peak: scopes.map(({ path }, at) => ({ space: "heap", path, bytes: at + 1, blocks: 1 })) };
}

/** @param {string[]} outermostFirst */
const stack = (...outermostFirst) => outermostFirst.map((name, at) => ({ function: `app::${name}`, file: "src/main.rs", line: 10 + at })).reverse();

/** Weights, and a leak that a list keeps, after many failures. */
function leak() {
  const summary = saved();
  const site = (/** @type {string[]} */ path, /** @type {string} */ name, /** @type {string} */ role, /** @type {number} */ bytes) =>
    ({ space: "heap", path, role, at_peak_bytes: bytes, alive_bytes: bytes, stack: stack("main", name) });
  const sites = [site(["load"], "read_weights", "kept", 4 * MB), site(["finish", "step"], "forward", "growing", 50 * MB)];
  summary.findings = [{ ...summary.findings[0], path: ["finish", "step"], message: "It grows in `finish > step`.", stack: sites[1].stack }];
  summary.failures.push(summary.failures[0]);
  summary.spaces.find((/** @type {{name: string}} */ space) => space.name === "heap").failed_allocations = 1234;
  const list = { space: "heap", bytes: 50 * MB, growing_bytes: 50 * MB, blocks: 1, container: "Vec", grown: true, held_by: "stack" };
  const keepers = [
    { ...list, stack: stack("main", "train", "remember"), made_in: sites[1].stack },
    { ...list, blocks: 50, own_bytes: 50 * MB, grown: false, held_by: "blocks", within: 0, stack: sites[1].stack },
  ];
  return { ...summary, sites, keepers, keeper_scans: [{ space: "heap", bytes: 54 * MB }] };
}

function manySites() {
  const site = (/** @type {unknown} */ _, /** @type {number} */ at) =>
    ({ space: "heap", path: [], at_peak_bytes: at + 1, role: "kept", stack: stack(`module_${at % 100}`, `function_${at}`) });
  return { ...saved(), sites: Array.from({ length: 100_000 }, site) };
}

/** Five hours of twelve holders of 8 MB, and two polls of one call. */
function long() {
  const [paths, hour] = [[..."abcdefghijkl"].map((name) => [name]), 3600e9];
  const points = [{ ns: 0, bytes: 97 * MB, held: paths.map((_, at) => [at, 8 * MB]) }];
  const slices = [0, 2].map((start) => ({ path: 0, start_ns: start * hour, end_ns: (start + 1) * hour, is_poll: true }));
  const levels = ["heap", "rss"].map((space) => ({ space, points }));
  return { ...saved(), at_peak: [], timeline: { end_ns: 5 * hour, is_thinned: false, paths, threads: [{ id: 1, name: "main", slices }], levels } };
}

/** A segment of 4 MB, whose lowest quarter is used for the first half of the time and highest for the second. */
function device() {
  const event = (/** @type {string} */ action, /** @type {number} */ ns, /** @type {number} */ offset, bytes = MB) =>
    ({ action, ns, address: 2 ** 46 + offset, bytes, site: 0 });
  const events = [event("segment_alloc", 0, 0, 4 * MB), event("alloc", 0, 0), event("free", 500, 0), event("alloc", 500, 3 * MB)];
  const block_histories = [{ space: "heap", dropped_events: 0, sites: [{ path: 0, stack: stack("main", "upload") }], before: [], events }];
  const levels = [{ space: "heap", points: [{ ns: 0, bytes: MB }] }];
  return { ...saved(), timeline: { end_ns: 1000, is_thinned: false, paths: [["load"]], threads: [], levels, block_histories } };
}

/** Writes NAME.html for each summary, and live.html from a real run. @param {string} folder */
export function writePages(folder) {
  const empty = { format: "gpumemprof", version: 1, spaces: [], scopes: [] };
  const bare = { ...empty, spaces: [{ name: "heap", precision: "unavailable", reason: "no allocator" }] };
  const summaries = { saved: saved(), spike: spike(), twins: twins(), killed: killed(), odd: odd(), large: large(), empty, bare, leak: leak(), sites: manySites(), long: long(), device: device() };
  const files = Object.entries(summaries).map(([name, summary]) => {
    const file = join(folder, `${name}.json`);
    writeFileSync(file, JSON.stringify(summary));
    return file;
  });
  /** @param {string} output @param {string[]} inputs */
  const run = (output, inputs) =>
    execFileSync("cargo", ["run", "-q", "-p", "gpumemprof-tests", "--example", "pages", "--", ...inputs], {
      env: { ...process.env, GPUMEMPROF: output },
    });
  run("off", files);
  run(join(folder, "live.html"), []);
}
