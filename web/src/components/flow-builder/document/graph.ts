/** Read a flow's document as nodes and the links that their references make. */

import { getIn, isMapping, type Key, mapping, text } from "@/lib/json";
import { codeFieldsOf } from "./node-definitions";
import {
  ERROR_PORT,
  findPort,
  firstOutput,
  handleOf,
  isStateLoop,
  makePort,
  ORDER_PORT,
  portsOf,
  variablesOf,
} from "./ports";
import { mentionsOf, ORDER_KEYS } from "./references";
import type {
  Catalogue,
  Connection,
  FlowDocument,
  Graph,
  GraphNode,
  Link,
  Mention,
  Port,
  ServerPorts,
} from "./types";

export function childPath(scope: string, id: string): string {
  return scope ? `${scope}/${id}` : id;
}

export function isWithin(path: string, container: string): boolean {
  return container === "" || path === container || path.startsWith(`${container}/`);
}

/** Where a container, or the flow itself, keeps its nodes. */
export function bodyKeys(container: GraphNode | undefined): Key[] {
  if (!container) return ["nodes"];
  return [...container.keys, ...(container.container === "subflow" ? ["flow", "nodes"] : ["nodes"])];
}

export function readGraph(document: FlowDocument, catalogue: Catalogue, known: ServerPorts = {}): Graph {
  const nodes = new Map<string, GraphNode>();
  const readBody = (container?: GraphNode) => {
    const keys = bodyKeys(container);
    for (const [id, value] of Object.entries(mapping(getIn(document, keys)))) {
      const spec = mapping(value);
      const type = text(spec.type) || (isMapping(spec.flow) ? "subflow" : "python_function");
      const scope = container?.path ?? "";
      const path = childPath(scope, id);
      const definition = catalogue.get(type);
      const resolved = Object.hasOwn(known, path) ? known[path] : undefined;
      const node: GraphNode = {
        path,
        id,
        scope,
        keys: [...keys, id],
        spec,
        type,
        definition,
        container: type === "loop" ? "loop" : isMapping(spec.flow) ? "subflow" : null,
        ports: portsOf({ spec, type, definition }, resolved),
        openInputs: resolved?.open_inputs ?? definition?.open_inputs ?? true,
      };
      nodes.set(path, node);
      if (node.container) readBody(node);
    }
  };
  readBody();
  const links = new Map<string, Link>();
  for (const node of nodes.values()) {
    for (const mention of mentionsOf(node.spec, codeFieldsOf(node))) {
      const link = linkOf(nodes, node, mention);
      if (link) links.set(link.id, link);
    }
  }
  return { nodes, links: [...links.values()] };
}

/** The innermost node that these keys of the document lie in. */
export function nodeAt(graph: Graph, keys: readonly Key[]): GraphNode | undefined {
  return [...graph.nodes.values()].findLast((node) => node.keys.every((key, at) => key === keys[at]));
}

export interface Meaning {
  node: GraphNode;
  /** The name is a variable that this node binds, not the node itself. */
  variable: boolean;
}

/** What a name means in a scope. A loop's body sees outwards; a sub-flow sees only its parameters. */
export function lookUp(nodes: Graph["nodes"], scope: string, name: string): Meaning | undefined {
  for (let at = scope; ; ) {
    const node = nodes.get(childPath(at, name));
    if (node) return { node, variable: false };
    const container = nodes.get(at);
    if (!container) return undefined;
    if (container.container === "subflow") {
      return name === "params" ? { node: container, variable: true } : undefined;
    }
    if (variablesOf(container.spec).includes(name)) return { node: container, variable: true };
    at = container.scope;
  }
}

const READ_BEFORE_THE_FIRST_TURN = ["for_each", "when", "state", ...ORDER_KEYS];

export function meaningOf(nodes: Graph["nodes"], owner: GraphNode, mention: Mention): Meaning | undefined {
  if (mention.inside) return lookUp(nodes, owner.path, mention.name);
  const perTurn = !READ_BEFORE_THE_FIRST_TURN.includes(String(mention.keys[0]));
  if (perTurn && variablesOf(owner.spec).includes(mention.name)) return { node: owner, variable: true };
  return lookUp(nodes, owner.scope, mention.name);
}

function sourcePort({ node, variable }: Meaning, { name, port }: Mention): Port | undefined {
  if (variable) return findPort(node, handleOf("variable", name === "params" ? `params.${port}` : name));
  const found = port === null ? firstOutput(node) : findPort(node, handleOf("output", port));
  if (found) return found;
  // An edge must be drawn even if nothing declares its port, as on a node of unknown type.
  const implied = makePort("output", port ?? "output", { declared: false });
  node.ports.splice(node.ports.indexOf(ERROR_PORT), 0, implied);
  return implied;
}

/** The port that a mention feeds, and how many keys lead to that port's value. */
function targetPort(owner: GraphNode, keys: Key[]): [Port | undefined, number] {
  const [setting, first, second] = keys.map(String);
  if (setting === "inputs") return [findPort(owner, handleOf("input", first ?? "")), 2];
  if (setting === "for_each") return [findPort(owner, handleOf("items", setting)), 1];
  if (setting === (isStateLoop(owner.spec) ? "next" : "outputs"))
    return [findPort(owner, handleOf("result", first ?? "")), 2];
  return setting === "flow" ? [findPort(owner, handleOf("result", second ?? "")), 3] : [undefined, 0];
}

function linkOf(nodes: Graph["nodes"], owner: GraphNode, mention: Mention): Link | undefined {
  const meaning = meaningOf(nodes, owner, mention);
  if (!meaning) return undefined;
  const { keys } = mention;
  const [port, depth] = targetPort(owner, keys);
  const endsATurn = keys[0] === "break_if" || keys[0] === "continue_if";
  const isOwnAffair =
    meaning.node === owner ? meaning.variable || endsATurn : isWithin(meaning.node.path, owner.path);
  const from = isOwnAffair && port?.role !== "result" ? undefined : sourcePort(meaning, mention);
  if (!from) return undefined;

  const isOrder = ORDER_KEYS.includes(String(keys[0]));
  const onPort = keys.length === depth || (keys.length === depth + 1 && typeof keys[depth] === "number");
  const selects = meaning.variable && mention.port !== null && mention.name !== "params";
  const isEdge = port !== undefined && mention.exact && onPort && !selects;
  return {
    id: `${meaning.node.path}.${from.id}>${owner.path}.${keys.join(".")}`,
    kind: isOrder ? "order" : isEdge ? "data" : "reference",
    source: meaning.node.path,
    sourceHandle: from.handle,
    target: owner.path,
    targetHandle: (port ?? ORDER_PORT).handle,
    keys,
    removable: isOrder || isEdge,
  };
}

/**
 * Which nodes wait for which, among siblings: a link into a container's body makes the container wait.
 * Gives nothing for a link that orders no two siblings.
 */
export function dependency(nodes: Graph["nodes"], link: Connection): [string, string] | undefined {
  const source = nodes.get(link.source);
  if (!source || link.sourceHandle.startsWith("variable:")) return undefined;
  if (link.targetHandle.startsWith("result:") && source.scope === link.target) return undefined;
  let target = nodes.get(link.target);
  while (target && target.scope !== source.scope) target = nodes.get(target.scope);
  return target && [source.path, target.path];
}

export function successorsOf(graph: Graph): Map<string, Set<string>> {
  const successors = new Map([...graph.nodes.keys()].map((path) => [path, new Set<string>()]));
  for (const link of graph.links) {
    const pair = dependency(graph.nodes, link);
    if (pair) successors.get(pair[0])?.add(pair[1]);
  }
  return successors;
}

/** The shortest chain of dependencies from one node to another, both included. */
export function chain(successors: Map<string, Set<string>>, from: string, to: string): string[] | undefined {
  const cameFrom = new Map<string, string | undefined>([[from, undefined]]);
  for (const path of cameFrom.keys()) {
    for (const next of successors.get(path) ?? []) if (!cameFrom.has(next)) cameFrom.set(next, path);
  }
  if (!cameFrom.has(to)) return undefined;
  const paths: string[] = [];
  for (let path: string | undefined = to; path !== undefined; path = cameFrom.get(path)) paths.push(path);
  return paths.reverse();
}
