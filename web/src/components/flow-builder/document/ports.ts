/** Work out a node's ports from its definition, its settings and what the server knows of it. */

import { isMapping, list, type Mapping, mapping, text } from "@/lib/json";
import { TASK } from "./node-definitions";
import type { GraphNode, NodeDefinition, Port, PortRole, ServerPorts } from "./types";

export function handleOf(role: PortRole, id: string): string {
  return `${role}:${id}`;
}

export function makePort(role: PortRole, id: string, details: Partial<Port> = {}): Port {
  return {
    handle: handleOf(role, id),
    role,
    id,
    name: id,
    description: "",
    types: ["any"],
    required: false,
    many: role === "output" || role === "variable",
    choices: [],
    hint: null,
    declared: true,
    ...details,
  };
}

export function isOutbound(port: Port): boolean {
  return port.role === "output" || port.role === "variable";
}

export const ORDER_PORT = makePort("order", "after", {
  name: "Run after",
  description: "Start only after that port has emitted. No data is passed.",
  many: true,
});

export const ERROR_PORT = makePort("output", "error", {
  name: "Error",
  description: "The failure as {type, message, node}. Wiring it handles the failure.",
  types: ["error"],
});

export const NEW_RESULT_PORT = makePort("result", "+", {
  name: "New output",
  description: "Connect a node in here to pass its value out.",
});

const ITEMS_PORT = makePort("items", "for_each", {
  name: "For each",
  description: "The list or table to go through.",
});

const FAILED_PORT = makePort("output", "failed", {
  description: "The items that failed, as {index, item, error}.",
  types: ["list"],
});

export function isStateLoop(spec: Mapping): boolean {
  return spec.for_each === undefined && (spec.state !== undefined || spec.while !== undefined);
}

/** The names that a loop or a map binds on each turn. */
export function variablesOf(spec: Mapping): string[] {
  if (isStateLoop(spec)) return ["state", "index"];
  if (spec.type !== "loop" && spec.for_each === undefined) return [];
  return [text(spec.as) || "item", "index", ...(spec.state === undefined ? [] : ["state"])];
}

function definedPorts(definition: NodeDefinition): Port[] {
  return definition.connectors.map((connector) =>
    makePort(connector.direction === "inbound" ? "input" : "output", connector.id, {
      name: connector.name,
      description: connector.description,
      types: connector.data_types,
      required: connector.required || ["one", "one_or_many"].includes(connector.cardinality ?? ""),
      many: connector.cardinality?.endsWith("many") ?? connector.direction === "outbound",
      hint: connector.position_hint,
    }),
  );
}

/** The server reads function signatures and sub-flow files; the definition adds the wording. */
function resolvedPorts(known: ServerPorts[string], defined: Port[]): Port[] {
  const merge = (role: PortRole, { id, types, required, many, choices }: (typeof known.inputs)[number]) => {
    const described = defined.find((port) => port.handle === handleOf(role, id));
    return makePort(role, id, { ...described, types, ...(role === "input" && { required, many, choices }) });
  };
  return [
    ...known.inputs.map((port) => merge("input", port)),
    ...known.outputs.map((port) => merge("output", port)),
  ];
}

function loopPorts(spec: Mapping): Port[] {
  const variables = variablesOf(spec).map((name) =>
    makePort("variable", name, {
      types: [name === "index" ? "number" : "any"],
      description: name === "index" ? "The turn's number, from 0." : "The value of this turn.",
    }),
  );
  if (isStateLoop(spec)) {
    const results = Object.keys(mapping(spec.state)).map((name) =>
      makePort("result", name, { description: "Its value for the next turn." }),
    );
    return [
      ...variables,
      ...results,
      makePort("output", "output", { description: "The final state.", types: ["json"] }),
    ];
  }
  const names = Object.keys(mapping(spec.outputs));
  return [
    { ...ITEMS_PORT, required: true },
    ...variables,
    ...names.map((name) => makePort("result", name, { description: "Collected on each turn." })),
    NEW_RESULT_PORT,
    ...names.map((name) => makePort("output", name, { types: ["list"], description: "A value per item." })),
    ...(spec.state === undefined
      ? []
      : [makePort("output", "state", { description: "The final state.", types: ["json"] })]),
  ];
}

function inlineFlowPorts(flow: Mapping): Port[] {
  const params = Object.entries(mapping(flow.params));
  const outputs = Object.keys(mapping(flow.outputs));
  return [
    ...params.map(([name, param]) => makePort("input", name, { required: !("default" in mapping(param)) })),
    ...params.map(([name]) => makePort("variable", `params.${name}`, { name })),
    ...outputs.map((name) => makePort("result", name)),
    NEW_RESULT_PORT,
    ...outputs.map((name) => makePort("output", name)),
  ];
}

function branchPorts(spec: Mapping, defined: Port[]): Port[] {
  const names = list(mapping(spec.config).cases).map((entry) => text(mapping(entry).port));
  const cases = [...new Set(names)]
    .filter((name) => name !== "" && name !== "else")
    .map((name) => makePort("output", name, { description: "Taken when its case holds." }));
  return [...cases, ...defined];
}

type Described = Pick<GraphNode, "spec" | "type" | "definition">;

function ownPorts({ spec, type, definition }: Described, known: ServerPorts[string] | undefined): Port[] {
  if (type === "loop") return loopPorts(spec);
  if (isMapping(spec.flow)) return inlineFlowPorts(spec.flow);
  const defined = definedPorts(definition ?? TASK);
  if (type === "branch") return branchPorts(spec, defined);
  return known ? resolvedPorts(known, defined) : defined;
}

export function portsOf(node: Described, known: ServerPorts[string] | undefined): Port[] {
  const { spec, type } = node;
  let ports = ownPorts(node, known).filter((port) => port.handle !== ERROR_PORT.handle);
  if (type !== "loop" && spec.for_each !== undefined) {
    const each = ports.filter((port) => port.handle !== FAILED_PORT.handle);
    ports = [
      ITEMS_PORT,
      ...each.map((port) => (port.role === "output" ? { ...port, types: ["list"] } : port)),
    ];
  }
  const given = Object.keys(mapping(spec.inputs))
    .filter((id) => !ports.some((port) => port.handle === handleOf("input", id)))
    .map((id) => makePort("input", id, { declared: false }));
  return [ORDER_PORT, ...ports, ...given, ...(spec.keep_going === true ? [FAILED_PORT] : []), ERROR_PORT];
}

export function portsWithRole(node: Pick<GraphNode, "ports">, role: PortRole): Port[] {
  return node.ports.filter((port) => port.role === role);
}

export function findPort(node: GraphNode | undefined, handle: string): Port | undefined {
  return node?.ports.find((port) => port.handle === handle);
}

/** The port that a bare `${{ node }}` means. */
export function firstOutput(node: GraphNode): Port | undefined {
  return node.ports.find((port) => port.role === "output" && port !== ERROR_PORT && port !== FAILED_PORT);
}
