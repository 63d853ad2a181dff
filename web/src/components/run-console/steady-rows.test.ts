import fc from "fast-check";
import { expect, test } from "vitest";
import { type SteadyRow, steadied } from "./steady-rows";

test("whatever comes and goes, no row changes its place, and the open ones are those given", () => {
  const lists = fc.array(fc.uniqueArray(fc.constantFrom(..."abcdef")));
  fc.assert(
    fc.property(lists, (answers) => {
      let rows: SteadyRow<string>[] = [];
      for (const items of answers) {
        const before = rows.map((row) => row.key);
        rows = steadied(rows, items, String);
        expect(rows.slice(0, before.length).map((row) => row.key)).toEqual(before);
        expect(new Set(rows.filter((row) => !row.isGone).map((row) => row.item))).toEqual(new Set(items));
      }
    }),
    { seed: 1 },
  );
});
