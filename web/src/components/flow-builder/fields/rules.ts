/** A condition as rows of variable, test and value, and back. Only the plain ones can be read so. */

import { reference } from "../document/references";

/** How each test is written, with the variable as A and the value as B. */
export const TESTS = {
  is: "A == B",
  "is not": "A != B",
  "is more than": "A > B",
  "is at least": "A >= B",
  "is less than": "A < B",
  "is at most": "A <= B",
  contains: "B in A",
  "does not contain": "B not in A",
  "is true or filled in": "A",
  "is false or empty": "not A",
};

export interface Rule {
  variable: string;
  test: keyof typeof TESTS;
  value: string;
}

export interface Rules {
  joiner: "and" | "or";
  rows: Rule[];
}

const TEXT = String.raw`"(?:\\.|[^"\\])*"|'[^'\\]*'`;
const PLAIN = String.raw`-?(?:0|[1-9]\d*)(?:\.\d+)?|true|false|null`;
const VARIABLE = String.raw`(?!(?:not|true|false|null)\b)[\p{L}_][\p{L}\p{N}_]*(?:\.[\p{L}\p{N}_]+|\[(?:\d+|${TEXT})\])*`;
const IS_PLAIN = new RegExp(`^(?:${PLAIN})$`);
const IS_QUOTED = new RegExp(`^(?:${TEXT})$`);
const PATTERNS = Object.entries(TESTS).map(([test, form]) => {
  const parts = form.replace(/[AB]/g, (slot) =>
    slot === "A" ? `(?<variable>${VARIABLE})` : `(?<value>${TEXT}|${PLAIN})`,
  );
  return [test as Rule["test"], new RegExp(`^${parts}(?:$| (?<joiner>and|or) )`, "u")] as const;
});

export function isVariable(text: string): boolean {
  return new RegExp(`^${VARIABLE}$`, "u").test(text);
}

/** A number, true, false and null mean themselves. In quotes they are text, as all else is. */
function writeValue(typed: string): string {
  return IS_PLAIN.test(typed) || IS_QUOTED.test(typed) ? typed : JSON.stringify(typed);
}

function readValue(written: string): string {
  const bare = written.slice(1, -1);
  return IS_QUOTED.test(written) && writeValue(bare) === JSON.stringify(bare) && !bare.includes("\\")
    ? bare
    : written;
}

export function writeRules({ joiner, rows }: Rules): string {
  const parts = rows.map(({ variable, test, value }) =>
    TESTS[test].replace(/[AB]/g, (slot) => (slot === "A" ? variable : writeValue(value))),
  );
  return reference(parts.join(` ${joiner} `));
}

export function readRules(condition: string): Rules | undefined {
  let rest = /^\$\{\{\s*(.*?)\s*\}\}$/s.exec(condition)?.[1];
  const [rows, joiners] = [[] as Rule[], new Set<string>()];
  while (rest) {
    const text = rest;
    const [found] = PATTERNS.flatMap(([test, pattern]) => {
      const match = pattern.exec(text);
      return match ? { test, match } : [];
    });
    if (!found) return undefined;
    const { variable = "", value = "", joiner } = found.match.groups ?? {};
    rows.push({ variable, test: found.test, value: readValue(value) });
    if (joiner) joiners.add(joiner);
    rest = text.slice(found.match[0].length);
  }
  return rows.length > 0 && joiners.size < 2 ? { joiner: joiners.has("or") ? "or" : "and", rows } : undefined;
}
