// @ts-check
// Prints each thread's tree of slices, as the trace engine of Chrome DevTools builds it.

import { readFileSync } from "node:fs";

// It supplies the browser types that the engine needs.
await import(`${process.env.TRACE_ENGINE}/analyze-trace.mjs`);
const Trace = await import(`${process.env.TRACE_ENGINE}/models/trace/trace.js`);

/** @typedef {{entry: {name: string, dur: number}, children: Slice[]}} Slice */
/** @type {(slice: Slice) => unknown[]} */
const describe = ({ entry, children }) => [entry.name, entry.dur, children.map(describe)];

const model = Trace.TraceModel.Model.createWithAllHandlers();
await model.parse(JSON.parse(readFileSync(process.argv[2], "utf8")).traceEvents);
/** @type {Record<string, unknown>} */
const trees = {};
for (const { threads } of model.parsedTrace().data.Renderer.processes.values()) {
  for (const { name, tree } of threads.values()) {
    if (tree?.roots.size) trees[name] = [...tree.roots].map(describe);
  }
}
console.log(JSON.stringify(trees));
