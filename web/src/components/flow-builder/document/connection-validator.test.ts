import { describe, expect, test } from "vitest";
import table from "./connection-cases.json";
import { checkConnection, checkPorts, orient, typesConnect } from "./connection-validator";
import { makePort } from "./ports";
import { graphOf, joining, task } from "./test-kit";

describe("the table shared with the server", () => {
  test.each(Object.entries(table.connects))("%s feeds exactly its listed types", (source, targets) => {
    expect(Object.keys(table.connects).filter((target) => typesConnect([source], [target]))).toEqual(targets);
  });

  test.each(table.cases)("$name", (example) => {
    const port = ({ direction, data_types, cardinality }: typeof example.source) =>
      makePort(direction === "inbound" ? "input" : "output", "port", {
        types: data_types,
        many: cardinality.endsWith("many"),
      });
    const refusals = checkPorts(
      port(example.source),
      port(example.target),
      example.existing_source_connections,
      example.existing_target_connections,
    );
    expect(refusals.map((refusal) => refusal.rule)).toEqual(example.refused);
  });
});

describe("in a graph", () => {
  const graph = graphOf({
    nodes: {
      a: task(),
      b: task("${{ a.output }}"),
      c: task(undefined, { when: "${{ b.output > 1 }}" }),
      rows: { type: "table", inputs: { data_in: "${{ a }}" } },
      size: { type: "count" },
      more: { type: "table" },
      each: {
        type: "loop",
        for_each: [1],
        nodes: { inner: task("${{ c.output }}") },
        outputs: { all: "${{ inner }}" },
      },
      sub: { type: "subflow", flow: { params: { x: {} }, nodes: { step: task() } } },
    },
  });
  const rules = (from: string, to: string) =>
    checkConnection(graph, joining(from, to)).map((refusal) => refusal.rule);

  test.each([
    ["a", "c", []],
    ["a", "a", ["cycle"]],
    ["a", "b", ["cardinality"]],
    ["b", "rows input:data_in", ["cardinality"]],
    ["size output:data_out", "more input:data_in", ["type"]],
    ["rows output:data_out", "size input:data_in", []],
    ["a", "b output:output", ["direction"]],
    ["b", "a order:after", ["cycle"]],
    ["a", "each/inner", []],
    ["each variable:item", "each/inner", []],
    ["each variable:item", "a", ["scope"]],
    ["each/inner", "a", ["scope"]],
    ["each/inner", "each result:+", []],
    ["each output:all", "each/inner", ["cycle"]],
    ["each output:all", "a", ["cycle"]],
    ["a", "sub/step", ["scope"]],
    ["sub variable:params.x", "sub/step", []],
  ])("%s to %s is refused for %j", (from, to, expected) => {
    expect(rules(from, to)).toEqual(expected);
  });

  test("a cycle is spelt out, also through a condition", () => {
    expect(checkConnection(graph, joining("c", "a"))[0]?.message).toContain("c → a → b → c");
  });

  test("a drag from an input is turned round", () => {
    expect(orient(graph, joining("c input:input", "a output:output"))).toEqual(joining("a", "c"));
  });
});
