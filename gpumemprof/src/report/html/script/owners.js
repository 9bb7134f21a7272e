// The largest owners of a space, whose colours the timeline and the flame graph share.
/** @import { Report, Space } from "./data.js" */

const COLOURS = 12;
/** An owner this small beside the largest could not be seen. */
const THINNEST_SHARE = 0.001;
export const REST_COLOUR = "var(--rest)";

/** @param {number} index */
export const colourAt = (index) => (index < 0 ? REST_COLOUR : `var(--owner-${index % COLOURS})`);

/** @param {string} name */
export const familyOf = (name) => name.replace(/[0-9]+/g, "#");

/** Paths that differ only in digits have one owner. @param {string[]} path */
const ownerKey = (path) => JSON.stringify(path.map(familyOf));

/** @param {Report} report @param {Space} space */
export const pointsOf = (report, space) =>
  report.timeline?.levels.find((levels) => levels.space === space.name)?.points ?? [];

/** @typedef {ReturnType<typeof largestOwners>} Owners */

/** @param {Report} report @param {Space} space */
export function largestOwners(report, space) {
  /** @type {Map<string, {path: string[], most: number, area: number}>} */
  const owners = new Map();
  /** @param {string[]} path */
  const ownerOf = (path) => {
    const owner = owners.get(ownerKey(path)) ?? { path, most: 0, area: 0 };
    owner.path = owner.path.map((name, at) => (name === path[at] ? name : familyOf(name)));
    owners.set(ownerKey(path), owner);
    return owner;
  };
  /** @param {[ReturnType<typeof ownerOf>, number][]} held @param {number} ns */
  const weigh = (held, ns) => {
    /** @type {Map<ReturnType<typeof ownerOf>, number>} */
    const sums = new Map();
    for (const [owner, bytes] of held) sums.set(owner, (sums.get(owner) ?? 0) + bytes);
    for (const [owner, bytes] of sums) {
      owner.most = Math.max(owner.most, bytes);
      owner.area += bytes * ns;
    }
  };
  const byIndex = report.timeline?.paths.map(ownerOf) ?? [];
  pointsOf(report, space).forEach((point, at, points) => {
    const lasts = (points.at(at + 1)?.ns ?? point.ns) - point.ns;
    weigh((point.held ?? []).map(([path, bytes]) => [byIndex[path], bytes]), lasts);
  });
  // A site belongs to the band that its path starts with.
  const bands = new Set([...owners].filter(([, owner]) => owner.most > 0).map(([key]) => key));
  /** @param {string[]} path */
  const bandOf = (path) => path.map((_, at) => path.slice(0, at + 1)).findLast((start) => bands.has(ownerKey(start))) ?? path;
  for (const holders of [report.at_peak, report.alive]) {
    weigh(holders.flatMap((one) => (one.space === space.name && one.path ? [[ownerOf(bandOf(one.path)), one.bytes]] : [])), 0);
  }
  // Those that hold most for longest lie lowest, so that the rest stand on level ground.
  const largest = [...owners.values()]
    .filter((owner) => owner.most > 0)
    .sort((a, b) => b.most - a.most)
    .filter((owner, rank, all) => rank < COLOURS && owner.most >= all[0].most * THINNEST_SHARE)
    .sort((a, b) => b.area - a.area);
  const keys = largest.map((owner) => ownerKey(owner.path));
  return {
    paths: largest.map((owner) => owner.path),
    /** Its place in `paths`, or -1. @param {string[] | null} path */
    indexOf: (path) => (path ? keys.indexOf(ownerKey(path)) : -1),
    /** The same for the band that a site belongs to. @param {string[]} path */
    around: (path) => keys.indexOf(ownerKey(bandOf(path))),
  };
}
