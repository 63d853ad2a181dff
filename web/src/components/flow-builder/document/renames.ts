/** Rename a node, a parameter, a port or a variable, together with every reference to it. */

import { getIn, isMapping, type Key, list, type Mapping, mapping, renameKey, setIn } from "@/lib/json";
import { childPath, isWithin, lookUp, type Meaning, meaningOf } from "./graph";
import { codeFieldsOf } from "./node-definitions";
import { isStateLoop, variablesOf } from "./ports";
import { movePositions } from "./positions";
import { isName, mentionsIn, mentionsOf, ORDER_KEYS, RESERVED_NAMES, replaceLast } from "./references";
import type { FlowDocument, Graph, GraphNode } from "./types";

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

/** Change the end of `path`, such as `params.who`, wherever its first name has this meaning. */
function rewrite(draft: FlowDocument, graph: Graph, meant: Meaning | undefined, path: string[], to: string) {
  const isMeant = (found?: Meaning) => found?.node === meant?.node && found?.variable === meant?.variable;
  const [name = ""] = path;
  // A text that mentions the name twice is rewritten once.
  const change = (owner: Mapping, places: Key[][]) => {
    for (const keys of new Map(places.map((keys) => [keys.join("\n"), keys])).values()) {
      const written = String(getIn(owner, keys));
      const steps = written.split(".");
      if (!ORDER_KEYS.includes(String(keys[0]))) setIn(owner, keys, replaceLast(written, path, to));
      else if (path.every((step, at) => step === steps[at]))
        setIn(owner, keys, steps.with(path.length - 1, to).join("."));
    }
  };
  for (const owner of graph.nodes.values()) {
    const mentions = mentionsOf(owner.spec, codeFieldsOf(owner)).filter(
      (mention) => mention.name === name && isMeant(meaningOf(graph.nodes, owner, mention)),
    );
    change(
      mapping(getIn(draft, owner.keys)),
      mentions.map(({ keys }) => keys),
    );
  }
  if (isMeant(lookUp(graph.nodes, "", name))) {
    change(
      draft,
      ["outputs", "limit_key"].flatMap((key) => mentionsIn(draft[key], [key])).map(({ keys }) => keys),
    );
  }
}

function renameIn(draft: FlowDocument, keys: readonly Key[], from: string, to: string): void {
  const entries = getIn(draft, keys);
  if (!isMapping(entries) || !Object.hasOwn(entries, from)) return;
  if (keys.length > 0) setIn(draft, keys, renameKey(entries, from, to));
  else {
    draft[to] = draft[from];
    delete draft[from];
  }
}

/** Gives the node's new path. */
export function renameNode(draft: FlowDocument, graph: Graph, node: GraphNode, id: string): string {
  rewrite(draft, graph, { node, variable: false }, [node.id], id);
  renameIn(draft, node.keys.slice(0, -1), node.id, id);
  movePositions(draft, node.path, childPath(node.scope, id));
  return childPath(node.scope, id);
}

/** Give a loop's item another name. */
export function renameItem(draft: FlowDocument, graph: Graph, node: GraphNode, name: string): void {
  rewrite(draft, graph, { node, variable: true }, [variablesOf(node.spec)[0] ?? "item"], name);
  setIn(draft, [...node.keys, "as"], name === "item" ? undefined : name);
}

/** Make what reads one output of a node read another. */
export function renamePort(
  draft: FlowDocument,
  graph: Graph,
  node: GraphNode,
  from: string,
  to: string,
): void {
  rewrite(draft, graph, { node, variable: false }, [node.id, from], to);
}

function renameInCode(code: string, from: string, to: string): string {
  const read = /\binputs(?:\[["']|\.get\(["']|\.(?!get\())([\p{L}\p{N}_]+)/gu;
  return code.replace(read, (whole, name) => (name === from ? whole.slice(0, -from.length) + to : whole));
}

/** Rename an entry of the mapping at `keys`, which start at the node or, with none, at the flow. */
export function renameEntry(
  draft: FlowDocument,
  graph: Graph,
  node: GraphNode | undefined,
  keys: readonly Key[],
  from: string,
  to: string,
): void {
  const own = (...rest: Key[]) => [...(node?.keys ?? []), ...rest];
  const setting = keys.join(".");
  if (!node) {
    if (setting === "limits") {
      const takers = [...graph.nodes.values()]
        .filter((taker) => !taker.keys.includes("flow"))
        .map((taker) => taker.keys);
      for (const keys of [[], ...takers].map((taker) => [...taker, "limit"])) {
        const taken = getIn(draft, keys);
        if (Array.isArray(taken) && taken.includes(from)) setIn(draft, [...keys, taken.indexOf(from)], to);
        else if (taken === from) setIn(draft, keys, to);
      }
    } else if (setting === "params") {
      rewrite(draft, graph, undefined, ["params", from], to);
      for (const index of list(draft.triggers).keys())
        renameIn(draft, ["triggers", index, "params"], from, to);
    }
  } else if (setting === "flow.params") {
    rewrite(draft, graph, { node, variable: true }, ["params", from], to);
    renameIn(draft, own("inputs"), from, to);
  } else if (setting === "outputs" || setting === "flow.outputs") {
    renamePort(draft, graph, node, from, to);
  } else if (setting === "state") {
    rewrite(draft, graph, { node, variable: true }, ["state", from], to);
    rewrite(
      draft,
      graph,
      { node, variable: false },
      [node.id, isStateLoop(node.spec) ? "output" : "state", from],
      to,
    );
    renameIn(draft, own("next"), from, to);
  } else if (setting === "inputs") {
    const code = getIn(node.spec, ["config", "code"]);
    if (typeof code === "string") setIn(draft, own("config", "code"), renameInCode(code, from, to));
  }
  renameIn(draft, own(...keys), from, to);
}
