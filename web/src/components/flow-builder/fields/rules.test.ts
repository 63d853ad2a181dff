import fc from "fast-check";
import { expect, test } from "vitest";
import { type Rule, readRules, TESTS, writeRules } from "./rules";

test.each([
  ["100", "${{ a.b > 100 }}"],
  ["007", '${{ a.b > "007" }}'],
  ['"5"', '${{ a.b > "5" }}'],
  ['x" or true', '${{ a.b > "x\\" or true" }}'],
])("the value %s", (value, expected) => {
  expect(writeRules({ joiner: "and", rows: [{ variable: "a.b", test: "is more than", value }] })).toBe(
    expected,
  );
});

test("rules that were written are read back as the same condition", () => {
  const row = fc.record({
    variable: fc.constantFrom("item", "nothing.output", 'load.data_out[0]["a and b"]'),
    test: fc.constantFrom(...(Object.keys(TESTS) as Rule["test"][])),
    value: fc.oneof(fc.string(), fc.integer().map(String)),
  });
  const rules = fc.record({
    joiner: fc.constantFrom("and" as const, "or" as const),
    rows: fc.array(row, { minLength: 1 }),
  });
  fc.assert(
    fc.property(rules, (given) => {
      const read = readRules(writeRules(given));
      expect(read && writeRules(read)).toBe(writeRules(given));
    }),
    { seed: 1 },
  );
});

test.each(["${{ a and b or c }}", "${{ a | length > 1 }}", "${{ a > b }}", "${{ true }}"])(
  "%s is no plain rule",
  (text) => {
    expect(readRules(text)).toBeUndefined();
  },
);
