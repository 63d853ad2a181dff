/** Changes to a flow's structure. Each alters a draft of the document in place, and as little of it as it can. */

import {
  formatJson,
  freeName,
  getIn,
  type Key,
  list,
  type Mapping,
  mapping,
  parseJson,
  renameKey,
  setIn,
} from "@/lib/json";
import { bodyKeys, childPath, isWithin, lookUp, meaningOf, readGraph } from "./graph";
import { codeFieldsOf } from "./node-definitions";
import { findPort, firstOutput, isStateLoop, NEW_RESULT_PORT, variablesOf } from "./ports";
import {
  isName,
  mentionsIn,
  mentionsOf,
  ORDER_KEYS,
  RESERVED_NAMES,
  reference,
  replaceName,
} from "./references";
import type {
  Catalogue,
  Connection,
  FlowDocument,
  Graph,
  GraphNode,
  Link,
  Mention,
  Point,
  Port,
} from "./types";

const POSITIONS = ["ui", "positions"];

export function setPosition(draft: FlowDocument, path: string, { x, y }: Point): void {
  setIn(draft, [...POSITIONS, path], { x: Math.round(x), y: Math.round(y) });
}

/** The path that a node has once it, or a container around it, has moved. */
export function movedPath(path: string, from: string, to: string): string {
  return isWithin(path, from) ? to + path.slice(from.length) : path;
}

function movePositions(draft: FlowDocument, from: string, to: string): void {
  const entries = Object.entries(mapping(getIn(draft, POSITIONS)));
  if (entries.length === 0) return;
  setIn(draft, POSITIONS, Object.fromEntries(entries.map(([path, at]) => [movedPath(path, from, to), at])));
}

function specOf(draft: FlowDocument, node: GraphNode): Mapping {
  return mapping(getIn(draft, node.keys));
}

/** Set one of a node's settings; `undefined` removes it. */
export function setSetting(draft: FlowDocument, node: GraphNode, keys: Key[], value: unknown): void {
  const spec = specOf(draft, node);
  setIn(spec, keys, value);
  setIn(draft, node.keys, spec);
}

/** The names that a new node must avoid, at any depth, so that none hides another. */
function takenNames(graph: Graph): Set<string> {
  const names = [...graph.nodes.values()].flatMap((node) => [node.id, ...variablesOf(node.spec)]);
  return new Set([...RESERVED_NAMES, ...names]);
}

/** Gives the new node's path. */
export function addNode(draft: FlowDocument, graph: Graph, scope: string, spec: Mapping, at: Point): string {
  const taken = takenNames(graph);
  const stem = String(spec.type).replace(/\W/g, "_").replace(/^\d/, "_$&");
  const id = freeName(stem, (name) => taken.has(name));
  setIn(draft, [...bodyKeys(graph.nodes.get(scope)), id], spec);
  setPosition(draft, childPath(scope, id), at);
  return childPath(scope, id);
}

/** Where a port's value stands in its node. */
export function portKeys(node: GraphNode, port: Pick<Port, "role" | "id">): Key[] {
  if (port.role === "input") return ["inputs", port.id];
  if (port.role !== "result") return [port.id];
  if (node.container === "subflow") return ["flow", "outputs", port.id];
  return [isStateLoop(node.spec) ? "next" : "outputs", port.id];
}

export function connect(draft: FlowDocument, graph: Graph, connection: Connection): void {
  const [source, target] = [graph.nodes.get(connection.source), graph.nodes.get(connection.target)];
  const [from, to] = [findPort(source, connection.sourceHandle), findPort(target, connection.targetHandle)];
  if (!source || !target || !from || !to) return;

  const name = from.role === "variable" ? from.id : `${source.id}.${from.id}`;
  if (to.role === "order") {
    const entry = from === firstOutput(source) && source.type !== "branch" ? source.id : name;
    setSetting(draft, target, ["after"], [...list(target.spec.after), entry]);
    return;
  }
  const isTaken = (id: string) => target.ports.some((port) => port.role === "output" && port.id === id);
  const id =
    to === NEW_RESULT_PORT ? freeName(from.role === "variable" ? from.name : source.id, isTaken) : to.id;
  const keys = portKeys(target, { role: to.role, id });
  const present = getIn(target.spec, keys);
  // A typed-in value gives way to the connection; other connections stay.
  const others = to.many && mentionsIn(present, []).length > 0 ? list(present) : [];
  setSetting(draft, target, keys, others.length > 0 ? [...others, reference(name)] : reference(name));
}

export function disconnect(draft: FlowDocument, graph: Graph, links: readonly Link[]): void {
  // From the end of each list, so that the earlier indexes stay right.
  const index = (link: Link) => (typeof link.keys.at(-1) === "number" ? Number(link.keys.at(-1)) : 0);
  const shortened: [GraphNode, Key[]][] = [];
  for (const link of links.filter((link) => link.removable).toSorted((a, b) => index(b) - index(a))) {
    const target = graph.nodes.get(link.target);
    if (!target) continue;
    setSetting(draft, target, link.keys, undefined);
    const inList = typeof link.keys.at(-1) === "number";
    if (inList && link.kind === "data" && findPort(target, link.targetHandle)?.many) {
      shortened.push([target, link.keys.slice(0, -1)]);
    }
  }
  for (const [target, keys] of shortened) {
    const rest = getIn(specOf(draft, target), keys);
    if (Array.isArray(rest) && rest.length === 1) setSetting(draft, target, keys, rest[0]);
  }
}

/** The given nodes, less those inside another of them. */
export function outermost(graph: Graph, paths: readonly string[]): GraphNode[] {
  const containers = paths.filter((path) => graph.nodes.get(path)?.container);
  return paths
    .filter((path) => !containers.some((other) => other !== path && isWithin(path, other)))
    .flatMap((path) => graph.nodes.get(path) ?? []);
}

/** Remove nodes with their edges. An expression that mentions one is left for validation to point out. */
export function remove(
  draft: FlowDocument,
  graph: Graph,
  paths: readonly string[],
  links: readonly Link[],
): void {
  const nodes = outermost(graph, paths);
  const isGone = (path: string) => nodes.some((node) => isWithin(path, node.path));
  disconnect(draft, graph, [...new Set([...links, ...graph.links.filter((link) => isGone(link.source))])]);
  for (const { keys, name, exact } of mentionsIn(draft.outputs, ["outputs"])) {
    if (exact && keys.length === 2 && isGone(name)) setIn(draft, keys, undefined);
  }
  for (const node of nodes) delete mapping(getIn(draft, node.keys.slice(0, -1)))[node.id];
  for (const path of Object.keys(mapping(getIn(draft, POSITIONS))).filter(isGone)) {
    setIn(draft, [...POSITIONS, path], undefined);
  }
}

/** Why a node cannot take this id, if it cannot. */
export function checkNodeId(graph: Graph, node: GraphNode, id: string): string | undefined {
  if (id === node.id) return undefined;
  if (!isName(id)) return "Use letters, digits and underscores, and start with a letter.";
  if (RESERVED_NAMES.has(id)) return `'${id}' is a reserved name.`;
  const hides = [...graph.nodes.values()].some(
    (other) => isWithin(other.path, node.scope) && (other.id === id || variablesOf(other.spec).includes(id)),
  );
  return hides || lookUp(graph.nodes, node.scope, id) ? `'${id}' is already in use.` : undefined;
}

function rewrite(owner: Mapping, { keys, name }: Mention, id: string): void {
  const written = String(getIn(owner, keys));
  const isOrder = ORDER_KEYS.includes(String(keys[0]));
  setIn(owner, keys, isOrder ? id + written.slice(name.length) : replaceName(written, name, id));
}

function rewriteMentions(
  draft: FlowDocument,
  graph: Graph,
  node: GraphNode,
  variable: boolean,
  from: string,
  to: string,
) {
  for (const owner of graph.nodes.values()) {
    for (const mention of mentionsOf(owner.spec, codeFieldsOf(owner))) {
      const meaning = mention.name === from ? meaningOf(graph.nodes, owner, mention) : undefined;
      if (meaning?.node === node && meaning.variable === variable) rewrite(specOf(draft, owner), mention, to);
    }
  }
}

/** Rename a node and every reference to it. Gives its new path. */
export function renameNode(draft: FlowDocument, graph: Graph, node: GraphNode, id: string): string {
  rewriteMentions(draft, graph, node, false, node.id, id);
  for (const mention of mentionsIn(draft.outputs, ["outputs"])) {
    if (mention.name === node.path) rewrite(draft, mention, id);
  }
  const body = node.keys.slice(0, -1);
  setIn(draft, body, renameKey(mapping(getIn(draft, body)), node.id, id));
  movePositions(draft, node.path, childPath(node.scope, id));
  return childPath(node.scope, id);
}

/** Give a loop's item another name, wherever it is mentioned. */
export function renameItem(draft: FlowDocument, graph: Graph, node: GraphNode, name: string): void {
  rewriteMentions(draft, graph, node, true, variablesOf(node.spec)[0] ?? "item", name);
  setSetting(draft, node, ["as"], name === "item" ? undefined : name);
}

/** Move a node into or out of a container, whose body must not hold its id yet. Gives its new path. */
export function moveNode(draft: FlowDocument, graph: Graph, node: GraphNode, scope: string): string {
  const spec = specOf(draft, node);
  delete mapping(getIn(draft, node.keys.slice(0, -1)))[node.id];
  setIn(draft, [...bodyKeys(graph.nodes.get(scope)), node.id], spec);
  movePositions(draft, node.path, childPath(scope, node.id));
  return childPath(scope, node.id);
}

/** Some nodes as a small flow of their own, for the clipboard. */
export function copyNodes(
  graph: Graph,
  paths: readonly string[],
  positions: Map<string, Point>,
): FlowDocument {
  const fragment: FlowDocument = { dagy: 1, nodes: {} };
  for (const node of outermost(graph, paths)) {
    const id = freeName(node.id, (name) => getIn(fragment, ["nodes", name]) !== undefined);
    setIn(fragment, ["nodes", id], node.spec);
    for (const [path, at] of positions) {
      if (isWithin(path, node.path)) setPosition(fragment, movedPath(path, node.path, id), at);
    }
  }
  return fragment;
}

/** Add copied nodes under free ids, keeping the references among them. Gives their paths. */
export function pasteNodes(
  draft: FlowDocument,
  graph: Graph,
  catalogue: Catalogue,
  copied: FlowDocument,
  scope: string,
  offset: Point,
): string[] {
  const fragment = mapping(parseJson(formatJson(copied)));
  const ids = Object.keys(mapping(fragment.nodes));
  const taken = takenNames(graph);
  const clashing = ids.filter((id) => taken.has(id));
  for (const name of takenNames(readGraph(fragment, catalogue))) taken.add(name);
  for (const id of clashing) {
    const pasted = readGraph(fragment, catalogue);
    const node = pasted.nodes.get(id);
    if (node)
      taken.add(
        renameNode(
          fragment,
          pasted,
          node,
          freeName(id, (name) => taken.has(name)),
        ),
      );
  }
  for (const [path, at] of Object.entries(mapping(getIn(fragment, POSITIONS)))) {
    const shift = path.includes("/") ? { x: 0, y: 0 } : offset;
    const { x, y } = mapping(at);
    setPosition(draft, childPath(scope, path), { x: Number(x) + shift.x, y: Number(y) + shift.y });
  }
  return Object.entries(mapping(fragment.nodes)).map(([id, spec]) => {
    setIn(draft, [...bodyKeys(graph.nodes.get(scope)), id], spec);
    return childPath(scope, id);
  });
}
