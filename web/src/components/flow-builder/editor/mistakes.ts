/** What was typed into a field and is no value yet. It is kept beside the document, and counts as unsaved. */

import { formatJson, getIn, type Key } from "@/lib/json";
import { type Move, movedKeys } from "../document/moves";
import type { FlowDocument } from "../document/types";

export interface Mistake {
  label: string;
  typed: string;
  error: string;
}

export interface PlacedMistake extends Mistake {
  /** The keys of its field in the document. */
  place: Key[];
  /** How many of those keys lead to the entry that holds the field. */
  depth: number;
  /** The value that it stands in for. */
  over: string;
}

/** These come and go with their first and last setting. */
const MERE_GROUPS: Key[] = ["config", "inputs", "budget"];

export function isAt(mistake: PlacedMistake, place: readonly Key[]): boolean {
  return formatJson(mistake.place) === formatJson(place);
}

export function placed(mistake: Mistake, place: Key[], document: FlowDocument): PlacedMistake {
  const last = place.findLastIndex(
    (key, at) =>
      at < place.length - 1 &&
      !MERE_GROUPS.includes(key) &&
      getIn(document, place.slice(0, at + 1)) !== undefined,
  );
  return { ...mistake, place, depth: last + 1, over: formatJson(getIn(document, place)) };
}

export function afterMoves(mistakes: PlacedMistake[], moves: Move[]): PlacedMistake[] {
  return mistakes.map((mistake) => {
    const place = movedKeys(mistake.place, moves);
    return { ...mistake, place, depth: mistake.depth + place.length - mistake.place.length };
  });
}

/** A mistake goes when its entry does, or when its field gets another value. */
export function stillStanding(mistakes: PlacedMistake[], document: FlowDocument): PlacedMistake[] {
  return mistakes.filter(
    ({ place, depth, over }) =>
      getIn(document, place.slice(0, depth)) !== undefined && formatJson(getIn(document, place)) === over,
  );
}
