// The types of what data.rs writes. This file has no code, and is not part of the page.

/**
 * @typedef {number | null | undefined} Figure A number, unless it was not measured.
 * @typedef {"exact" | "watermark" | "sampled" | "unavailable"} Precision
 * @typedef {{name: string, tags?: Record<string, string | number>}} OpenScope
 * @typedef {{space: string, path: string[] | null, bytes: number, blocks?: number, error_bytes?: number,
 *   backtraces?: {bytes: number, frames: string[]}[]}} Holder
 * @typedef {{space: string, requested_bytes: number, live_bytes: number, open_scopes: OpenScope[],
 *   room: string | null, site: string[], holders: Holder[]}} Failure
 * @typedef {{kind: string, space: string, message: string, remedy: string, site: string[],
 *   path: string[] | null, site_row: string | null}} Finding
 * @typedef {{program: string, pid: number, rank: Figure, elapsed_ns: number,
 *   unfinished_at_unix_ns?: number, open_scopes?: OpenScope[][]}} Process
 * @typedef {{label: string, bytes: Figure, is_sum?: boolean, reason?: string}} Term
 * @typedef {{moment: string, terms: Term[]}} Reconciliation
 * @typedef {{name: string, rows: number, calls: number, at_peak_bytes: Figure, net_bytes: Figure,
 *   allocated_bytes: Figure}} Named
 * @typedef {"kept" | "growing" | "accumulating" | "transient"} Role
 * @typedef {[bytes: number, error: number]} Estimate
 * @typedef {{name: string, place: string | null, role: Role | null, at_peak: Estimate, alive: Estimate,
 *   allocated_bytes: number}} Site
 * @typedef {{name: string, bytes: number, own_bytes: number, growing_bytes: number, children: Keeper[]}} Keeper
 * @typedef {{level: string, caveat: string, tree: Keeper[],
 *   chains: {is_leak: boolean, sentence: string, steps: string[], details: string[]}[]}} Keepers
 * @typedef {{from_ns: number, to_ns: number | null, offset: number, bytes: number, is_segment: boolean,
 *   site: number | null}} Piece
 * @typedef {{start_ns: number, dropped_events: number, sites: string[], bytes: number, pieces: Piece[]}} Blocks
 * @typedef {{name: string, precision: Precision, method?: string, reason?: string, remedy?: string,
 *   live_bytes: Figure, peak_bytes: Figure, allocated_bytes?: number, allocations?: number,
 *   reserved_peak_bytes?: number, capacity_bytes?: number, within?: string, device_name?: string,
 *   open_at_peak?: string[][], reconciliation?: Reconciliation,
 *   reconciliation_at_peak?: Reconciliation, by_name: Named[], failed_allocations?: Figure,
 *   roles: {role: Role, meaning: string, bytes: number, mostly: string}[], sites: Site[],
 *   keepers: Keepers | null, blocks: Blocks | null,
 *   predictions: {path: string[], verdict: string, headroom: string[]}[]}} Space
 * @typedef {{precision: Precision, peak_bytes: number, net_bytes: number, allocated_bytes: Figure,
 *   allocations: Figure, process_rise_bytes: number, reserved_peak_bytes?: number}} Memory
 * @typedef {{bytes: number, error_bytes: number, is_lower_bound: boolean}} Held
 * @typedef {{name: string, calls: number, open_calls: number, total_ns: number,
 *   memory: Partial<Record<number, Memory>>, worst: Partial<Record<number, string>>,
 *   holds: Partial<Record<number, Held>>, children: Scope[]}} Scope
 * @typedef {{space: string, name: string, running: number, ended: number, peak_bytes: number,
 *   net_bytes: number, allocated_bytes: number}} Thread
 * @typedef {{path: string, kind: string, message: string}} Note
 * @typedef {{name: string, measured_bytes: number, parameters: number, notes: Note[],
 *   parts: {device: string, dtype: string, bytes: number}[], children: Footprint[]}} Footprint
 * @typedef {{path: number, start_ns: number, end_ns: number, name?: string, is_open?: boolean,
 *   is_poll?: boolean}} Slice
 * @typedef {{ns: number, bytes: number, held?: [number, number][]}} Point
 * @typedef {{end_ns: number, is_thinned: boolean, paths: string[][],
 *   threads: {id: number, name: string, slices: Slice[]}[],
 *   levels: {space: string, points: Point[]}[]}} Timeline
 * @typedef {{version: string, peak_space: string | null, profiler_bytes: Figure,
 *   process: Process | null, failures: Failure[], findings: Finding[], limits: string[],
 *   spaces: Space[], scopes: Scope[], at_peak: Holder[], alive: Holder[], threads: Thread[],
 *   footprints: Footprint[], timeline: Timeline | null}} Report
 */

/**
 * @typedef {object} View What the reader has chosen, which outlasts a change of space.
 * @property {Record<string, string>} searches By card.
 * @property {[from: number, to: number]} [zoom]
 */
export {};
