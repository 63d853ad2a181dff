/** Find and rewrite the names that `${{ ... }}` expressions mention. Nothing here evaluates them. */

import { isMapping, type Key, list, type Mapping, mapping } from "@/lib/json";
import type { Mention } from "./types";

export const RESERVED_NAMES = new Set(["params", "secrets", "run", "item", "index", "state"]);
const KEYWORDS = new Set("and or not in is if else true false none True False None".split(" "));

const NAME = String.raw`[\p{L}_][\p{L}\p{N}_]*`;
const WHOLE_NAME = new RegExp(`^${NAME}$`, "u");
const EXACT = new RegExp(String.raw`^\$\{\{\s*${NAME}(?:\.${NAME})?\s*\}\}$`, "u");
const TOKEN = new RegExp(String.raw`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|${NAME}|\d\w*|==|\S`, "gsu");

interface NameUse {
  name: string;
  port: string | null;
  /** The name, and the keys that are selected from it, each with its place in the text. */
  steps: { key: string; start: number }[];
}

export function isName(text: string): boolean {
  return WHOLE_NAME.test(text) && !KEYWORDS.has(text);
}

export function isExpression(value: unknown): value is string {
  return typeof value === "string" && value.includes("${{");
}

export function reference(target: string): string {
  return `\${{ ${target} }}`;
}

/** The tokens of each expression in a text. Braces in a string or a mapping do not end one. */
function* expressions(text: string): Generator<RegExpExecArray[]> {
  for (let at = text.indexOf("${{"); at >= 0; at = text.indexOf("${{", at)) {
    const tokens: RegExpExecArray[] = [];
    let depth = 0;
    TOKEN.lastIndex = at + 3;
    let token = TOKEN.exec(text);
    for (; token && !(token[0] === "}" && depth === 0); token = TOKEN.exec(text)) {
      if (token[0] === "{") depth += 1;
      if (token[0] === "}") depth -= 1;
      tokens.push(token);
    }
    at = token ? token.index : text.length;
    yield tokens;
  }
}

/** The free names of a text's expressions: not attributes, filters, tests or keyword arguments. */
export function namesIn(text: string): NameUse[] {
  const uses: NameUse[] = [];
  for (const tokens of expressions(text)) {
    tokens.forEach((token, position) => {
      const near = (offset: number) => tokens[position + offset]?.[0] ?? "";
      const isTest = near(-1) === "is" || (near(-1) === "not" && near(-2) === "is");
      const isBound = isTest || [".", "|"].includes(near(-1)) || ["=", "("].includes(near(1));
      if (isBound || !isName(token[0])) return;
      const steps = [{ key: token[0], start: token.index }];
      for (let at = 1; ; at += near(at) === "." ? 2 : 3) {
        const start = tokens[position + at + 1]?.index ?? 0;
        if (near(at) === ".") steps.push({ key: near(at + 1), start });
        else if (near(at) === "[" && /^["']/.test(near(at + 1)))
          steps.push({ key: near(at + 1).slice(1, -1), start: start + 1 });
        else break;
      }
      uses.push({ name: token[0], port: steps[1]?.key ?? null, steps });
    });
  }
  return uses;
}

/** Change the last step of every use of a path, such as `who` of `params.who`. */
export function replaceLast(text: string, path: readonly string[], to: string): string {
  return namesIn(text)
    .filter(({ steps }) => path.every((key, at) => steps[at]?.key === key))
    .flatMap(({ steps }) => steps[path.length - 1] ?? [])
    .reduceRight(
      (result, { key, start }) => result.slice(0, start) + to + result.slice(start + key.length),
      text,
    );
}

/** The mentions anywhere within a value. */
export function mentionsIn(value: unknown, keys: Key[], inside = false): Mention[] {
  if (isExpression(value)) {
    const exact = EXACT.test(value.trim());
    return namesIn(value).map(({ name, port }) => ({ keys, name, port, exact, inside }));
  }
  if (Array.isArray(value)) return value.flatMap((item, index) => mentionsIn(item, [...keys, index], inside));
  if (!isMapping(value)) return [];
  return Object.entries(value).flatMap(([key, item]) => mentionsIn(item, [...keys, key], inside));
}

const READ_OUTSIDE = ["inputs", "when", "for_each", "state", "while", "key", "limit_key"];
const READ_INSIDE = ["outputs", "next", "break_if", "continue_if"];
export const ORDER_KEYS = ["after", "after_any"];

/** Every mention that a node makes. Code is never a template, so `codeFields` are passed over. */
export function mentionsOf(spec: Mapping, codeFields: readonly string[]): Mention[] {
  const order = ORDER_KEYS.flatMap((key) =>
    list(spec[key]).map((entry, index): Mention => {
      const [name = "", port = null] = String(entry).split(".");
      return {
        keys: Array.isArray(spec[key]) ? [key, index] : [key],
        name,
        port,
        exact: true,
        inside: false,
      };
    }),
  );
  return [
    ...READ_OUTSIDE.flatMap((key) => mentionsIn(spec[key], [key])),
    ...READ_INSIDE.flatMap((key) => mentionsIn(spec[key], [key], spec.type === "loop")),
    ...mentionsIn(mapping(spec.flow).outputs, ["flow", "outputs"], true),
    ...Object.entries(mapping(spec.config)).flatMap(([field, value]) =>
      codeFields.includes(field) ? [] : mentionsIn(value, ["config", field]),
    ),
    ...order,
  ];
}
