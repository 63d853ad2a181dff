/** Decide whether two ports may be joined. `connection-cases.json` holds these rules and the server's together. */

import { chain, dependency, isWithin, lookUp, successorsOf } from "./graph";
import { ERROR_PORT, findPort, isOutbound, ORDER_PORT } from "./ports";
import type { Connection, End, Graph, GraphNode, Port } from "./types";

export interface Refusal {
  rule: "direction" | "type" | "cardinality" | "scope" | "cycle";
  message: string;
}

const CONVERSIONS: Record<string, string[]> = {
  string: ["json", "document"],
  number: ["string"],
  boolean: ["string", "number"],
  json: ["string", "document"],
  list: ["json"],
  dataframe: ["json", "list"],
  embedding: ["list"],
  event: ["json"],
};

export function typesConnect(sources: readonly string[], targets: readonly string[]): boolean {
  return sources.some((from) =>
    targets.some((to) => from === to || from === "any" || to === "any" || CONVERSIONS[from]?.includes(to)),
  );
}

export function checkPorts(source: Port, target: Port, linksOut: number, linksIn: number): Refusal[] {
  const refusals: Refusal[] = [];
  if (!isOutbound(source) || isOutbound(target)) {
    const message = "A connection runs from an output, below a node, to an input, above one.";
    refusals.push({ rule: "direction", message });
  }
  if (!typesConnect(source.types, target.types)) {
    const [gives, takes] = [source, target].map((port) => port.types.join(" or "));
    const message = `The types do not match: '${source.id}' gives ${gives}, but '${target.id}' takes ${takes}.`;
    refusals.push({ rule: "type", message });
  }
  for (const [port, links] of [
    [source, linksOut],
    [target, linksIn],
  ] as const) {
    if (links > 0 && !port.many) {
      refusals.push({
        rule: "cardinality",
        message: `'${port.id}' takes one connection, and already has it.`,
      });
    }
  }
  return refusals;
}

/** A drag may start at either end: put the outbound port first. */
export function orient(graph: Graph, connection: Connection): Connection {
  const { source, sourceHandle, target, targetHandle } = connection;
  const port = findPort(graph.nodes.get(source), sourceHandle);
  if (!port || isOutbound(port)) return { source, sourceHandle, target, targetHandle };
  return { source: target, sourceHandle: targetHandle, target: source, targetHandle: sourceHandle };
}

function checkScope(
  graph: Graph,
  source: GraphNode,
  from: Port,
  target: GraphNode,
  to: Port,
): string | undefined {
  if (from.role === "variable" && to.role === "order")
    return `'${from.name}' is a value, not a step to wait for.`;
  const scope = to.role === "result" ? target.path : target.scope;
  const name = from.role === "variable" ? (from.id.split(".")[0] ?? "") : source.id;
  const meaning = lookUp(graph.nodes, scope, name);
  if (meaning?.node === source) return undefined;
  const home = from.role === "variable" ? source.path : source.scope;
  if (!isWithin(scope, home))
    return `'${name}' exists only inside '${home}'. Pass it out through an output there.`;
  if (meaning) return `Here '${name}' means something in '${meaning.node.path}'. Rename one of the two.`;
  return "A sub-flow sees only its own inputs. Pass the value in through one of them.";
}

/** Every reason why the connection cannot be added to the graph. */
export function checkConnection(graph: Graph, connection: Connection): Refusal[] {
  const [source, target] = [graph.nodes.get(connection.source), graph.nodes.get(connection.target)];
  const [from, to] = [findPort(source, connection.sourceHandle), findPort(target, connection.targetHandle)];
  if (!source || !target || !from || !to)
    return [{ rule: "direction", message: "That port no longer exists." }];

  const out = graph.links.filter(
    (link) => link.kind === "data" && link.source === source.path && link.sourceHandle === from.handle,
  );
  const into = graph.links.filter((link) => link.target === target.path && link.targetHandle === to.handle);
  const refusals = checkPorts(from, to, to.role === "order" ? 0 : out.length, into.length);
  if (refusals[0]?.rule === "direction") return refusals.slice(0, 1);
  if (
    into.some((link) => link.removable && link.source === source.path && link.sourceHandle === from.handle)
  ) {
    return [{ rule: "cardinality", message: "These two ports are already connected." }];
  }

  const outOfScope = checkScope(graph, source, from, target, to);
  if (outOfScope) return [{ rule: "scope", message: outOfScope }, ...refusals];
  const pair = dependency(graph.nodes, connection);
  const back = pair && chain(successorsOf(graph), pair[1], pair[0]);
  if (back)
    refusals.unshift({
      rule: "cycle",
      message: `That would make a cycle: ${[pair[0], ...back].join(" → ")}.`,
    });
  return refusals;
}

/** What a drag means that ends on a node and not on a port: its first port that fits, or else its first. */
export function connectionToNode(graph: Graph, from: End, path: string): Connection | undefined {
  const loose = findPort(graph.nodes.get(from.node), from.handle);
  if (!loose) return undefined;
  const roles = isOutbound(loose) ? ["input", "items"] : ["output"];
  const ports = graph.nodes
    .get(path)
    ?.ports.filter((port) => roles.includes(port.role) && port !== ERROR_PORT);
  if (ports?.length === 0 && isOutbound(loose)) ports.push(ORDER_PORT);
  const candidates = (ports ?? []).map(({ handle }) =>
    orient(graph, { source: from.node, sourceHandle: from.handle, target: path, targetHandle: handle }),
  );
  return candidates.find((candidate) => checkConnection(graph, candidate).length === 0) ?? candidates[0];
}
