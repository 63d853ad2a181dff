/** Changes to a flow's structure. Each alters a draft of the document in place, and as little of it as it can. */

import { freeName, getIn, type Key, list, type Mapping, mapping, setIn } from "@/lib/json";
import { bodyKeys, childPath, isWithin } from "./graph";
import { findPort, firstOutput, isStateLoop, NEW_RESULT_PORT, variablesOf } from "./ports";
import { movePositions, POSITIONS, setPosition } from "./positions";
import { mentionsIn, RESERVED_NAMES, reference } from "./references";
import type { Connection, FlowDocument, Graph, GraphNode, Link, Point, Port } from "./types";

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
export function takenNames(graph: Graph): Set<string> {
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

/** Gives the value that the connection took the place of, if it did. */
export function connect(draft: FlowDocument, graph: Graph, connection: Connection): unknown {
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
  // What the canvas shows as a line stays. Anything else gives way, a parameter too.
  const isDrawn = graph.links.some((link) => link.target === target.path && link.targetHandle === to.handle);
  const joins = to.many && isDrawn;
  setSetting(draft, target, keys, joins ? [...list(present), reference(name)] : reference(name));
  return joins ? undefined : (present ?? undefined);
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

/** Move a node into or out of a container, whose body must not hold its id yet. Gives its new path. */
export function moveNode(draft: FlowDocument, graph: Graph, node: GraphNode, scope: string): string {
  const spec = specOf(draft, node);
  delete mapping(getIn(draft, node.keys.slice(0, -1)))[node.id];
  setIn(draft, [...bodyKeys(graph.nodes.get(scope)), node.id], spec);
  movePositions(draft, node.path, childPath(scope, node.id));
  return childPath(scope, node.id);
}
