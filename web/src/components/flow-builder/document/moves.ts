/** Tell which entries one edit has renamed or moved, so that comments and typed text can follow them. */

import { getIn, isMapping, type Key } from "@/lib/json";

/** The keys that led to an entry, and those that lead to it now. */
export type Move = [string[], string[]];

export function movesBetween(before: unknown, after: unknown): Move[] {
  const moves: Move[] = [];
  const [left, arrived]: [string[][], string[][]] = [[], []];
  const compare = (old: unknown, now: unknown, keys: string[]) => {
    if (old === now || keys[0] === "ui" || !isMapping(now)) return;
    const had = isMapping(old) ? old : {};
    const gone = Object.keys(had).filter((key) => !Object.hasOwn(now, key));
    const fresh = Object.keys(now).filter((key) => !Object.hasOwn(had, key));
    for (const key of Object.keys(now)) compare(getIn(had, [key]), now[key], [...keys, key]);
    const [from, to] = [gone.map((key) => [...keys, key]), fresh.map((key) => [...keys, key])];
    if (from[0] && to[0] && from.length + to.length === 2) moves.push([from[0], to[0]]);
    else if (keys.at(-1) === "nodes") {
      left.push(...from);
      arrived.push(...to);
    }
  };
  compare(before, after, []);
  for (const from of left) {
    const to = arrived.find((keys) => keys.at(-1) === from.at(-1));
    if (to) moves.push([from, to]);
  }
  return moves;
}

export function movedKeys(keys: readonly Key[], moves: readonly Move[]): Key[] {
  return moves.reduce<Key[]>(
    (now, [from, to]) =>
      from.every((key, at) => key === now[at]) ? [...to, ...now.slice(from.length)] : now,
    [...keys],
  );
}
