/** A list whose rows keep their places, so that a click cannot land on a row that slid under the pointer. */

import { useEffect, useState } from "react";

export interface SteadyRow<T> {
  key: string;
  item: T;
  isGone: boolean;
}

const CLEAR_AFTER_MILLISECONDS = 8000;

/** A row that has gone stays where it was, and a new one goes to the end. */
export function steadied<T>(rows: SteadyRow<T>[], items: T[], keyOf: (item: T) => string): SteadyRow<T>[] {
  const all = new Map(rows.map((row) => [row.key, { ...row, isGone: true }]));
  for (const item of items) all.set(keyOf(item), { key: keyOf(item), item, isGone: false });
  return [...all.values()];
}

/** `items` must keep its identity until it changes. The rows are cleared once all have been gone for a while. */
export function useSteadyRows<T>(items: T[], keyOf: (item: T) => string) {
  const [known, setKnown] = useState(() => ({ items, rows: steadied([], items, keyOf) }));
  if (known.items !== items) setKnown({ items, rows: steadied(known.rows, items, keyOf) });
  const isOver = known.rows.length > 0 && items.length === 0;
  useEffect(() => {
    if (!isOver) return;
    const timer = setTimeout(() => setKnown((last) => ({ ...last, rows: [] })), CLEAR_AFTER_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [isOver]);
  const dropGone = () => setKnown({ items, rows: known.rows.filter((row) => !row.isGone) });
  return { rows: known.rows, dropGone };
}
