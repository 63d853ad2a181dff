/** JSON whose numbers keep every digit, and safe access to data of unknown shape. */

import { LosslessNumber, parse, stringify } from "lossless-json";

export type Mapping = Record<string, unknown>;
export type Key = string | number;

/** A plain number if it prints as it was written, so that neither `2**70` nor `1.0` changes on a save. */
function readNumber(text: string): number | LosslessNumber {
  return String(Number(text)) === text ? Number(text) : new LosslessNumber(text);
}

export function parseJson(text: string): unknown {
  return parse(text, null, readNumber);
}

export function isJson(text: string): boolean {
  try {
    JSON.parse(text.trim());
    return true;
  } catch {
    return false;
  }
}

export function formatJson(value: unknown, indent?: number): string {
  return stringify(value, null, indent) ?? "";
}

/** Text as it is, and any other value as JSON. */
export function asText(value: unknown): string {
  return typeof value === "string" ? value : (nonFinite(value) ?? formatJson(value));
}

const NON_FINITE = { NaN: "nan", Infinity: "inf", "-Infinity": "-inf" };

/** The name of a number that JSON lacks, which a document holds as `{"$dagy": "float", "value": "nan"}`. */
export function nonFinite(value: unknown): string | undefined {
  if (!isMapping(value) || value.$dagy !== "float") return undefined;
  return Object.entries(NON_FINITE).find(([, spelling]) => spelling === value.value)?.[0];
}

export function readNonFinite(name: string): Mapping | undefined {
  const value = getIn(NON_FINITE, [name]);
  return value ? { $dagy: "float", value } : undefined;
}

export function isNumber(value: unknown): value is number | LosslessNumber {
  return typeof value === "number" || value instanceof LosslessNumber;
}

export function isMapping(value: unknown): value is Mapping {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);
}

export function mapping(value: unknown): Mapping {
  return isMapping(value) ? value : {};
}

export function list(value: unknown): unknown[] {
  if (Array.isArray(value)) return value;
  return value === undefined || value === null ? [] : [value];
}

export function text(value: unknown): string {
  return value === undefined || value === null ? "" : asText(value);
}

export function getIn(owner: unknown, keys: readonly Key[]): unknown {
  let value = owner;
  for (const key of keys) {
    if (typeof value !== "object" || value === null || !Object.hasOwn(value, key)) return undefined;
    value = (value as Mapping)[key];
  }
  return value;
}

/** Set a nested value in place. `undefined` removes it, and the containers that this leaves empty. */
export function setIn(owner: Mapping, [key, ...rest]: readonly Key[], value: unknown): void {
  if (key === undefined) return;
  const child = getIn(owner, [key]);
  let next = value;
  if (rest.length > 0) {
    if (value === undefined && getIn(child, rest) === undefined) return;
    const container = isMapping(child) || Array.isArray(child) ? (child as Mapping) : {};
    setIn(container, rest, value);
    next = Object.keys(container).length > 0 ? container : undefined;
  }
  if (next !== undefined) owner[key] = next;
  else if (Array.isArray(owner)) owner.splice(Number(key), 1);
  else delete owner[key];
}

/** A copy with one key renamed where it stands. */
export function renameKey(entries: Mapping, from: string, to: string): Mapping {
  return Object.fromEntries(Object.entries(entries).map(([key, value]) => [key === from ? to : key, value]));
}

/** `name`, or the first of `name_2`, `name_3`... that is not taken. */
export function freeName(name: string, taken: (name: string) => boolean): string {
  if (!taken(name)) return name;
  const stem = name.replace(/_\d+$/, "");
  let number = 2;
  while (taken(`${stem}_${number}`)) number += 1;
  return `${stem}_${number}`;
}
