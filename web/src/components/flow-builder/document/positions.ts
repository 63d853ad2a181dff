/** Where the document keeps the nodes' places on the canvas. */

import { getIn, mapping, setIn } from "@/lib/json";
import { isWithin } from "./graph";
import type { FlowDocument, Point } from "./types";

export const POSITIONS = ["ui", "positions"];

export function setPosition(draft: FlowDocument, path: string, { x, y }: Point): void {
  setIn(draft, [...POSITIONS, path], { x: Math.round(x), y: Math.round(y) });
}

/** The path that a node has once it, or a container around it, has moved. */
export function movedPath(path: string, from: string, to: string): string {
  return isWithin(path, from) ? to + path.slice(from.length) : path;
}

export function movePositions(draft: FlowDocument, from: string, to: string): void {
  const entries = Object.entries(mapping(getIn(draft, POSITIONS)));
  if (entries.length === 0) return;
  setIn(draft, POSITIONS, Object.fromEntries(entries.map(([path, at]) => [movedPath(path, from, to), at])));
}
