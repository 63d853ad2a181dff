import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { formatJson, getIn } from "@/lib/json";
import { createEditor } from "../editor/editor-store";
import { copyNodes, pasteNodes, severedBy } from "./clipboard";
import { checkConnection } from "./connection-validator";
import { addNode, connect, disconnect, moveNode, remove, setSetting } from "./edits";
import { checkNodeId, renameEntry, renameItem, renameNode } from "./renames";
import { CATALOGUE, changed, graphOf, joining, nodeOf, task } from "./test-kit";
import type { FlowDocument } from "./types";
import { validateGraph } from "./validation";

const join = (flow: FlowDocument, from: string, to: string) =>
  changed(flow, (draft, graph) => connect(draft, graph, joining(from, to)));

describe("connecting", () => {
  const flow = {
    nodes: { a: task(), b: task(), c: task(), each: { type: "loop", nodes: { inner: task() } } },
  };

  test("a second edge makes a list, and removing it a single value again", () => {
    const one = join(flow, "a", "c");
    const two = join(one, "b", "c");
    expect(getIn(two, ["nodes", "c", "inputs", "input"])).toEqual(["${{ a.output }}", "${{ b.output }}"]);
    expect(changed(two, (draft, graph) => disconnect(draft, graph, graph.links.slice(1)))).toEqual(one);
    expect(changed(two, (draft, graph) => disconnect(draft, graph, graph.links))).toEqual(flow);
  });

  test.each([
    ["a", "b order:after", ["b", "after"], ["a"]],
    ["a output:error", "b order:after", ["b", "after"], ["a.error"]],
    ["a", "each items:for_each", ["each", "for_each"], "${{ a.output }}"],
    ["each variable:item", "each/inner", ["each", "nodes", "inner", "inputs", "input"], "${{ item }}"],
    ["each/inner", "each result:+", ["each", "outputs"], { inner: "${{ inner.output }}" }],
  ])("%s to %s", (from, to, keys, expected) => {
    expect(getIn(join(flow, from, to), ["nodes", ...keys])).toEqual(expected);
  });

  test("whatever the validator lets through is one more link and no cycle", () => {
    const paths = ["a", "b", "c", "each/inner"];
    const attempts = fc.array(
      fc.tuple(
        fc.constantFrom(...paths),
        fc.constantFrom(...paths, "a order:after", "each result:+", "each items:for_each"),
      ),
    );
    fc.assert(
      fc.property(attempts, (pairs) => {
        let current: FlowDocument = flow;
        let made = 0;
        for (const [from, to] of pairs) {
          if (checkConnection(graphOf(current), joining(from, to)).length > 0) continue;
          current = join(current, from, to);
          made += 1;
        }
        expect(graphOf(current).links).toHaveLength(made);
        expect(validateGraph(current, graphOf(current)).map((problem) => problem.code)).not.toContain(
          "cycle",
        );
      }),
      { seed: 1 },
    );
  });
});

const WIRED = {
  nodes: {
    old: task(),
    b: task("${{ old.output }}", {
      after: ["old.error"],
      when: "${{ old > 1 }}",
      config: { code: "'${{ old }}'" },
    }),
    each: { type: "loop", for_each: "${{ old }}", nodes: { inner: task("${{ item }} of ${{ old }}") } },
    sub: { type: "subflow", flow: { nodes: { old: task() }, outputs: { own: "${{ old }}" } } },
  },
  outputs: { result: "${{ old.output }}" },
  ui: { positions: { old: { x: 1, y: 2 }, "each/inner": { x: 3, y: 4 } } },
};

describe("renaming", () => {
  const rename = (path: string, id: string) =>
    changed(WIRED, (draft, graph) => renameNode(draft, graph, nodeOf(graph, path), id));

  test("follows every reference, in order, but not into code or a sub-flow", () => {
    expect(formatJson(rename("old", "fresh"))).toBe(
      formatJson({
        nodes: {
          fresh: task(),
          b: task("${{ fresh.output }}", {
            after: ["fresh.error"],
            when: "${{ fresh > 1 }}",
            config: { code: "'${{ old }}'" },
          }),
          each: {
            type: "loop",
            for_each: "${{ fresh }}",
            nodes: { inner: task("${{ item }} of ${{ fresh }}") },
          },
          sub: WIRED.nodes.sub,
        },
        outputs: { result: "${{ fresh.output }}" },
        ui: { positions: { fresh: { x: 1, y: 2 }, "each/inner": { x: 3, y: 4 } } },
      }),
    );
  });

  test("a loop takes its body's positions along", () => {
    expect(getIn(rename("each", "every"), ["ui", "positions", "every/inner"])).toEqual({ x: 3, y: 4 });
  });

  test("a loop's item is renamed in its body", () => {
    const renamed = changed(WIRED, (draft, graph) => renameItem(draft, graph, nodeOf(graph, "each"), "row"));
    expect(getIn(renamed, ["nodes", "each"])).toMatchObject({
      as: "row",
      nodes: { inner: task("${{ row }} of ${{ old }}") },
    });
  });

  test.each(["", "2nd", "with space", "params", "if", "old", "inner"])("%j is refused", (id) => {
    const graph = graphOf(WIRED);
    expect(checkNodeId(graph, nodeOf(graph, "b"), id)).toBeDefined();
  });
});

test("removing a node takes its edges and position, and leaves expressions", () => {
  const left = changed(WIRED, (draft, graph) => remove(draft, graph, ["old"], []));
  expect(getIn(left, ["nodes", "b"])).toEqual(
    task(undefined, { when: "${{ old > 1 }}", config: { code: "'${{ old }}'" } }),
  );
  expect([left.outputs, left.ui]).toEqual([undefined, { positions: { "each/inner": { x: 3, y: 4 } } }]);
});

test("pasted nodes refer to each other, and to what was not copied", () => {
  const flow = { nodes: { a: task(), b: task("${{ a }}"), b_2: task("${{ b }}") } };
  const pasted = changed(flow, (draft, graph) =>
    pasteNodes(
      draft,
      graph,
      CATALOGUE,
      copyNodes(graph, ["b", "b_2"], new Map([["b", { x: 1, y: 1 }]])),
      "",
      { x: 10, y: 20 },
    ),
  );
  expect(pasted).toEqual({
    nodes: { ...flow.nodes, b_3: task("${{ a }}"), b_4: task("${{ b_3 }}") },
    ui: { positions: { b_3: { x: 11, y: 21 } } },
  });
});

test("cut and paste gives back the flow's outputs and the links of other nodes", () => {
  const flow = {
    nodes: { b: task(["${{ a }}", "${{ c }}"], { after: ["a"] }), c: task(), a: task() },
    outputs: { result: "${{ a.output }}" },
  };
  const cut = changed(flow, (draft, graph) => remove(draft, graph, ["a"], []));
  const copied = { ...copyNodes(graphOf(flow), ["a"], new Map()), ...severedBy(flow, cut, graphOf(flow)) };
  expect(
    changed(cut, (draft, graph) => pasteNodes(draft, graph, CATALOGUE, copied, "", { x: 0, y: 0 })),
  ).toEqual(flow);
});

describe("renaming an entry rewrites what refers to it, and nothing else", () => {
  const flow = (who: string, inner: string, port: string, count: string, input: string) => ({
    params: { [who]: "string" },
    triggers: [{ params: { [who]: "Ada" } }],
    nodes: {
      sub: {
        inputs: { [inner]: `\${{ params.${who} }} or \${{ params['${who}'] ~ 'x' }}` },
        flow: {
          params: { [inner]: "string" },
          nodes: { a: task(`\${{ params.${inner} }}`) },
          outputs: { [port]: "${{ a }}" },
        },
      },
      turns: {
        type: "loop",
        state: { [count]: 0 },
        while: `\${{ state.${count} < 3 }}`,
        next: { [count]: 1 },
        after: [`sub.${port}`],
      },
      last: {
        type: "task",
        inputs: { [input]: `\${{ turns.output.${count} }}` },
        config: { code: `inputs["${input}"], inputs.xs` },
      },
    },
    outputs: { x: `\${{ sub.${port}.x ~ params.${who} }}` },
  });
  test.each([
    [0, undefined, ["params"]],
    [1, "sub", ["flow", "params"]],
    [2, "sub", ["flow", "outputs"]],
    [3, "turns", ["state"]],
    [4, "last", ["inputs"]],
  ])("%s: %s %s", (position, path, keys) => {
    const names: Parameters<typeof flow> = ["x", "x", "x", "x", "x"];
    const renamed = changed(flow(...names), (draft, graph) =>
      renameEntry(draft, graph, path === undefined ? path : nodeOf(graph, path), keys, "x", "longer"),
    );
    names[position] = "longer";
    expect(renamed).toEqual(flow(...names));
  });
});

describe("the editor", () => {
  test("notes each rename and move, and what was typed follows its node", () => {
    const editor = createEditor({ nodes: { a: task(), each: { type: "loop" } } }, CATALOGUE, {}, false);
    const { edit, setMistake } = editor.getState();
    setMistake(["nodes", "a", "retries"], { label: "Retries", typed: "15", error: "Too many." });
    expect(editor.getState().dirty).toBe(true);
    edit((draft, { graph }) => [renameNode(draft, graph, nodeOf(graph, "a"), "b")]);
    edit((draft, { graph }) => [moveNode(draft, graph, nodeOf(graph, "b"), "each")]);
    expect(editor.getState().source.moves.map((move) => move.join(" "))).toEqual([
      "nodes,a nodes,b",
      "nodes,b nodes,each,nodes,b",
    ]);
    expect(editor.getState().mistakes[0]?.place).toEqual(["nodes", "each", "nodes", "b", "retries"]);
    edit((draft, { graph }) => remove(draft, graph, ["each"], []));
    expect(editor.getState().mistakes).toEqual([]);
  });

  test("undoes typing in one field as one step, back to a clean document", () => {
    const editor = createEditor(WIRED, CATALOGUE, {}, false);
    const { edit, undo, redo } = editor.getState();
    for (const retries of [1, 10])
      edit((draft, { graph }) => setSetting(draft, nodeOf(graph, "b"), ["retries"], retries), {
        key: "retries",
      });
    expect(editor.getState().dirty).toBe(true);
    undo();
    expect(editor.getState()).toMatchObject({ document: WIRED, dirty: false, past: [] });
    redo();
    expect(getIn(editor.getState().document, ["nodes", "b", "retries"])).toBe(10);
  });

  test("keeps nodes where they stand when the wiring or an id changes", () => {
    const editor = createEditor({ nodes: { a: task(), b: task() } }, CATALOGUE, {}, false);
    const { edit, select, boxes } = editor.getState();
    edit((draft, { graph }) => connect(draft, graph, joining("a", "b")));
    select({ nodes: ["b"] });
    edit((draft, { graph }) => [renameNode(draft, graph, nodeOf(graph, "b"), "c")]);
    expect([...editor.getState().boxes.values()]).toEqual([...boxes.values()]);
  });

  test("changes nothing in a read-only flow", () => {
    const editor = createEditor(WIRED, CATALOGUE, {}, true);
    editor.getState().edit((draft, { graph }) => [addNode(draft, graph, "", task(), { x: 0, y: 0 })]);
    expect(editor.getState().document).toBe(WIRED);
  });
});
