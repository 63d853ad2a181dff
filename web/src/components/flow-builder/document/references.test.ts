import { expect, test } from "vitest";
import { namesIn, replaceLast } from "./references";

test.each([
  ["${{ a.out }}", ["a.out"]],
  ["a.out", []],
  ["${{ a }} and b.out ${{ c['x'] }}", ["a", "c.x"]],
  ["${{ a.out.b | default(c) | length }}", ["a.out", "c"]],
  ["${{ 'a.out }} b' ~ c }}", ["c"]],
  ["${{ {'k': {'j': a}} }} b ${{ c }}", ["a", "c"]],
  ["${{ a is not defined or range(1e3) == b }}", ["a", "b"]],
  ["${{ a | round(precision=b) if true else none }}", ["a", "b"]],
  ["${{ größe.out", ["größe.out"]],
])("%s mentions %j", (text, expected) => {
  expect(namesIn(text).map(({ name, port }) => (port ? `${name}.${port}` : name))).toEqual(expected);
});

test("a rename leaves text, strings, attributes and longer names alone", () => {
  expect(replaceLast("a ${{a.a ~ 'a' ~ ab ~ b.a ~ a}} a", ["a"], "total")).toBe(
    "a ${{total.a ~ 'a' ~ ab ~ b.a ~ total}} a",
  );
});
