/** A small catalogue and shorthands for the designer's unit tests. */

import { produce } from "immer";
import { readGraph } from "./graph";
import { TASK } from "./node-definitions";
import type { Connection, FlowDocument, Graph, GraphNode, NodeDefinition } from "./types";

function define(
  type: string,
  takes: string,
  gives: string,
  fields: NodeDefinition["config_schema"] = [],
): NodeDefinition {
  const [input, output] = TASK.connectors as [
    NodeDefinition["connectors"][number],
    NodeDefinition["connectors"][number],
  ];
  const connectors: NodeDefinition["connectors"] = [
    { ...input, id: "data_in", data_types: [takes as "any"], cardinality: "zero_or_one", required: true },
    { ...output, id: "data_out", data_types: [gives as "any"] },
  ];
  return { ...TASK, node_type: type, label: type, open_inputs: false, connectors, config_schema: fields };
}

const PATH = {
  name: "path",
  label: "Path",
  type: "string" as const,
  required: true,
  default: null,
  options: [],
  description: "",
};

export const CATALOGUE = new Map(
  [TASK, define("table", "dataframe", "dataframe", [PATH]), define("count", "list", "number")].map(
    (entry) => [entry.node_type, entry],
  ),
);

export function graphOf(document: FlowDocument): Graph {
  return readGraph(document, CATALOGUE);
}

export function nodeOf(graph: Graph, path: string): GraphNode {
  const node = graph.nodes.get(path);
  if (!node) throw new Error(`No node ${path}`);
  return node;
}

export function changed(
  document: FlowDocument,
  change: (draft: FlowDocument, graph: Graph) => unknown,
): FlowDocument {
  return produce(document, (draft) => {
    change(draft, graphOf(document));
  });
}

/** From text such as `a output:output` and `b input:input`. */
export function joining(from: string, to: string): Connection {
  const [[source = "", sourceHandle = "output:output"], [target = "", targetHandle = "input:input"]] = [
    from.split(" "),
    to.split(" "),
  ];
  return { source, sourceHandle, target, targetHandle };
}

export function task(input?: unknown, more: FlowDocument = {}): FlowDocument {
  return { type: "task", ...(input !== undefined && { inputs: { input } }), ...more };
}
