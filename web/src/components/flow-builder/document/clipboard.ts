/** Some nodes as a small flow of their own, and back. */

import { formatJson, freeName, getIn, list, mapping, parseJson, setIn } from "@/lib/json";
import { outermost, takenNames } from "./edits";
import { bodyKeys, childPath, isWithin, nodeAt, readGraph } from "./graph";
import { movedPath, POSITIONS, setPosition } from "./positions";
import { mentionsIn } from "./references";
import { renameNode } from "./renames";
import type { Catalogue, FlowDocument, Graph, Point } from "./types";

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

/** What a cut takes from the rest of the flow, for a paste to put back: outputs, and the links of other nodes. */
export function severedBy(before: FlowDocument, after: FlowDocument, graph: Graph): FlowDocument {
  const remaining = (path: string) => getIn(after, graph.nodes.get(path)?.keys ?? []) !== undefined;
  const places = graph.links
    .filter((link) => link.removable && remaining(link.target) && !remaining(link.source))
    .map(({ target, keys }) => [
      ...(graph.nodes.get(target)?.keys ?? []),
      ...keys.filter((key) => typeof key === "string"),
    ]);
  const outputs = Object.entries(mapping(before.outputs)).filter(
    ([name]) => getIn(after, ["outputs", name]) === undefined,
  );
  const links = places.map((keys) => ({
    keys,
    was: getIn(before, keys),
    left: formatJson(getIn(after, keys)),
  }));
  return { name: before.name, outputs: Object.fromEntries(outputs), links };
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
  const taken = takenNames(graph);
  const clashing = Object.keys(mapping(fragment.nodes)).filter((id) => taken.has(id));
  for (const name of takenNames(readGraph(fragment, catalogue))) taken.add(name);
  for (const id of clashing) {
    const pasted = readGraph(fragment, catalogue);
    const [node, free] = [pasted.nodes.get(id), freeName(id, (name) => taken.has(name))];
    if (node) taken.add(renameNode(fragment, pasted, node, free));
  }
  for (const [path, at] of Object.entries(mapping(getIn(fragment, POSITIONS)))) {
    const shift = path.includes("/") ? { x: 0, y: 0 } : offset;
    const { x, y } = mapping(at);
    setPosition(draft, childPath(scope, path), { x: Number(x) + shift.x, y: Number(y) + shift.y });
  }
  for (const [name, value] of Object.entries(scope === "" ? mapping(fragment.outputs) : {})) {
    const isOwn = mentionsIn(value, []).every((mention) =>
      Object.hasOwn(mapping(fragment.nodes), mention.name),
    );
    if (isOwn && getIn(draft, ["outputs", name]) === undefined) setIn(draft, ["outputs", name], value);
  }
  const isBack = clashing.length === 0 && fragment.name === draft.name;
  for (const { keys, was, left } of isBack ? list(fragment.links).map(mapping) : []) {
    const place = list(keys).map(String);
    if (nodeAt(graph, place) && formatJson(getIn(draft, place)) === left) setIn(draft, place, was);
  }
  return Object.entries(mapping(fragment.nodes)).map(([id, spec]) => {
    setIn(draft, [...bodyKeys(graph.nodes.get(scope)), id], spec);
    return childPath(scope, id);
  });
}
