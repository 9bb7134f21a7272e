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

function killed() {
  const summary = saved();
  summary.peak_space = "cuda:0";
  const terms = [{ key: "a", label: "context", bytes: null, reason: "NVML is missing" }];
  summary.spaces[0] = { name: "cuda:0", precision: "exact", peak_bytes: 1152, live_bytes: null, reconciliation: { moment: "now", terms } };
  summary.scopes.push(row(["kernel"], 1152, "cuda:0"));
  const open_scopes = [[{ name: "finish" }, { name: "step", tags: { n: 4 } }]];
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

/** Writes NAME.html for each summary, and live.html from a real run. @param {string} folder */
export function writePages(folder) {
  const empty = { format: "gpumemprof", version: 1, spaces: [], scopes: [] };
  const bare = { ...empty, spaces: [{ name: "heap", precision: "unavailable", reason: "no allocator" }] };
  const summaries = { saved: saved(), spike: spike(), killed: killed(), odd: odd(), large: large(), empty, bare };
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
