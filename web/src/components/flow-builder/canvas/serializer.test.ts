import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { formatJson, mapping, parseJson } from "@/lib/json";
import { connect } from "../document/edits";
import { makePort } from "../document/ports";
import { CATALOGUE, changed, graphOf, joining, task } from "../document/test-kit";
import type { FlowDocument, Point } from "../document/types";
import { createEditor } from "../editor/editor-store";
import { overlaps, placeNodes, placePorts, storedPositions } from "./layout";
import { applyDrop, toCanvas } from "./serializer";

const FLOW = {
  nodes: {
    a: task(undefined, { config: { code: "# ${{ b }} is not a reference" } }),
    b: task(["${{ a.output }}", "${{ odd.special }}"], { after: "a.error" }),
    odd: {
      type: "not_installed",
      inputs: { strange: "${{ a }}" },
      config: { x: "${{ a.output + 1 }}" },
      novel: 1,
    },
    each: {
      type: "loop",
      for_each: "${{ b }}",
      as: "row",
      nodes: { inner: task("${{ row }}") },
      outputs: { all: "${{ inner }}" },
    },
  },
};

function draw(document: FlowDocument) {
  const graph = graphOf(document);
  return toCanvas(graph, placeNodes(graph, storedPositions(document)), new Map());
}

function drop(document: FlowDocument, path: string, at: Point) {
  return changed(document, (draft, graph) =>
    applyDrop(draft, graph, placeNodes(graph, storedPositions(document)), new Map([[path, at]])),
  );
}

describe("drawing", () => {
  test("the nodes after a branch stand in the order of its ports", () => {
    const cases = [
      { when: "${{ true }}", port: "yes" },
      { when: "${{ true }}", port: "no" },
    ];
    const [yes, no] = [task("${{ pick.yes }}"), task("${{ pick.no }}")];
    for (const after of [
      { yes, no },
      { no, yes },
    ]) {
      const boxes = placeNodes(
        graphOf({ nodes: { pick: { type: "branch", config: { cases } }, ...after } }),
        new Map(),
      );
      expect(boxes.get("yes")?.x).toBeLessThan(boxes.get("no")?.x ?? 0);
    }
  });

  test("a mention is minor only where it adds no order, and repeats are one line", () => {
    const graph = graphOf({
      nodes: {
        a: task(),
        fed: task("${{ a.output }}", { when: "${{ a.output > 1 }}" }),
        gated: task(undefined, { when: "${{ a.output > 1 }}", config: { note: "${{ a.output + 1 }}" } }),
      },
    });
    const { edges } = toCanvas(graph, placeNodes(graph, new Map()), new Map());
    expect(edges.map(({ target, data }) => [target, data?.minor])).toEqual([
      ["fed", false],
      ["fed", true],
      ["gated", false],
    ]);
  });

  test("every reference is an edge of its kind, and code holds none", () => {
    expect(
      draw(FLOW).edges.map(
        (edge) => `${edge.source} ${edge.sourceHandle} ${edge.target} ${edge.targetHandle} ${edge.className}`,
      ),
    ).toEqual([
      "a output:output b input:input link-data",
      "odd output:special b input:input link-data",
      "a output:error b order:after link-order link-error",
      "a output:output odd input:strange link-data",
      "a output:output odd order:after link-reference",
      "b output:output each items:for_each link-data",
      "each/inner output:output each result:all link-data",
      "each variable:row each/inner input:input link-data",
    ]);
  });

  test("an unknown type is a flagged Task with a handle for each of its edges", () => {
    const odd = draw(FLOW).nodes.find((node) => node.id === "odd");
    expect(odd?.data.unknown).toBe(true);
    expect(odd?.handles?.map((handle) => handle.id)).toEqual(
      expect.arrayContaining(["input:strange", "output:special"]),
    );
  });

  test("handles are ordered by their hints and spread evenly", () => {
    const ports = [
      makePort("input", "r", { hint: "top-right" }),
      makePort("input", "m"),
      makePort("input", "l", { hint: "top-left" }),
      makePort("output", "o"),
    ];
    const placed = placePorts({ ports }, { width: 400, height: 60 }).slice(1, -1);
    expect(placed.map(({ port, x, y }) => [port.id, x, y])).toEqual([
      ["l", 100, 0],
      ["m", 200, 0],
      ["r", 300, 0],
      ["o", 200, 60],
    ]);
  });

  test("sections that are null, and awkward ids, are drawn", () => {
    expect(
      draw({
        nodes: { constructor: null, b: { inputs: null, after: "constructor", config: null } },
        ui: null,
      }).edges,
    ).toHaveLength(1);
  });

  test("laid-out nodes cover no other, wherever one has been put", () => {
    const coordinate = fc.integer({ min: -100, max: 600 });
    const sources = fc.array(fc.nat(11), { minLength: 1, maxLength: 12 });
    fc.assert(
      fc.property(sources, coordinate, coordinate, (from, x, y) => {
        const graph = graphOf({
          nodes: Object.fromEntries(from.map((source, index) => [`n${index}`, task(`\${{ n${source} }}`)])),
        });
        const boxes = [...placeNodes(graph, new Map([["n0", { x, y }]])).values()];
        expect(boxes.filter((a) => boxes.some((b) => a !== b && overlaps(a, b)))).toEqual([]);
      }),
      { seed: 1 },
    );
  });
});

describe("writing back", () => {
  test("opening a flow changes nothing in it", () => {
    const { document, dirty } = createEditor(FLOW, CATALOGUE, {}, false).getState();
    expect([document, dirty]).toEqual([FLOW, false]);
  });

  test("moving a node writes its position and nothing else", () => {
    expect(drop(FLOW, "odd", { x: -500.4, y: 7 })).toEqual({
      ...FLOW,
      ui: { positions: { odd: { x: -500, y: 7 } } },
    });
  });

  test("a node dropped on a loop joins it, and leaves when dragged clear", () => {
    const flow = {
      nodes: { a: task(), each: { type: "loop" } },
      ui: { positions: { a: { x: 0, y: 0 }, each: { x: 1000, y: 0 } } },
    };
    const inside = drop(flow, "a", { x: 1050, y: 110 });
    expect(inside).toEqual({
      nodes: { each: { type: "loop", nodes: { a: task() } } },
      ui: { positions: { "each/a": { x: 50, y: 110 }, each: { x: 1000, y: 0 } } },
    });
    expect([...graphOf(drop(inside, "each/a", { x: 300, y: 110 })).nodes.keys()]).toEqual(["each", "each/a"]);
    expect([...graphOf(drop(inside, "each/a", { x: -900, y: 0 })).nodes.keys()]).toEqual(["each", "a"]);
  });

  test("numbers keep their spelling through an edit", () => {
    const numbers =
      '{"big":9007199254740993,"huge":1180591620717411303424,"float":1.0,"tiny":1e-07,"zero":-0.0}';
    const flow = mapping(
      parseJson(`{"nodes":{"a":{"type":"task"},"b":{"type":"task","inputs":${numbers}}}}`),
    );
    expect(formatJson(changed(flow, (draft, graph) => connect(draft, graph, joining("a", "b"))))).toContain(
      numbers.slice(0, -1),
    );
  });
});
