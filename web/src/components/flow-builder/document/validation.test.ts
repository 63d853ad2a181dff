import { expect, test } from "vitest";
import { graphOf, task } from "./test-kit";
import type { FlowDocument } from "./types";
import { mergeProblems, validateGraph } from "./validation";

const check = (flow: FlowDocument) => validateGraph(flow, graphOf(flow));
const found = (flow: FlowDocument) => check(flow).map(({ code, node, port }) => [code, node, port]);

test("a sound flow has no problems", () => {
  expect(found({ nodes: { a: task(), b: task("${{ a }}"), c: task() }, outputs: { c: "${{ c }}" } })).toEqual(
    [],
  );
});

test("a cycle is reported once, without what merely follows it", () => {
  const problems = check({
    nodes: { after: task("${{ a }}"), a: task("${{ b }}"), b: task(undefined, { after: ["a"] }) },
  });
  expect(problems.map((problem) => problem.cause)).toEqual(["these nodes wait for each other: a → b → a"]);
});

test("a chain of 20,000 nodes is checked without recursion", () => {
  const nodes = Object.fromEntries(
    Array.from({ length: 20_000 }, (_, index) => [`n${index}`, task(`\${{ n${index + 1} }}`)]),
  );
  expect(found({ nodes })).toEqual([]);
}, 60_000);

test("orphans, required fields, required connectors and mismatches are named", () => {
  expect(
    found({
      nodes: {
        alone: task(),
        size: { type: "count" },
        rows: { type: "table", inputs: { data_in: "${{ size }}" } },
      },
    }),
  ).toEqual([
    ["missing-input", "size", "data_in"],
    ["missing-config", "rows", "path"],
    ["port-type-mismatch", "rows", "data_in"],
    ["orphan", "alone", null],
  ]);
});

test("the server's problems are added, errors first, and none twice", () => {
  const local = check({ nodes: { alone: task(), size: { type: "count" } } });
  const missing = {
    code: "missing-input",
    node: "size",
    port: "data_in",
    severity: "error",
    cause: "",
    fix: "",
  } as const;
  const merged = mergeProblems(local, [
    missing,
    { ...missing, code: "unknown-name", node: "alone", port: null },
  ]);
  expect(merged.map((problem) => problem.code)).toEqual([
    "missing-input",
    "unknown-name",
    "orphan",
    "orphan",
  ]);
});
