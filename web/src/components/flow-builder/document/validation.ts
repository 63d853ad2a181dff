/** The checks that need no server, so they follow each keystroke; and their union with the server's. */

import { getIn, mapping } from "@/lib/json";
import { typesConnect } from "./connection-validator";
import { portKeys } from "./edits";
import { chain, successorsOf } from "./graph";
import { findPort } from "./ports";
import { mentionsIn } from "./references";
import type { FlowDocument, Graph, GraphNode, Problem } from "./types";

function error(code: string, node: string, port: string | null, cause: string, fix: string): Problem {
  return { code, severity: "error", node, port, cause, fix };
}

function cycles(graph: Graph): Problem[] {
  const successors = successorsOf(graph);
  const waitingFor = new Map([...successors.keys()].map((path) => [path, 0]));
  const count = (path: string, change: number) =>
    waitingFor.set(path, (waitingFor.get(path) ?? 0) + change).get(path);
  for (const next of successors.values()) for (const path of next) count(path, 1);
  const settled = new Set([...successors.keys()].filter((path) => waitingFor.get(path) === 0));
  for (const path of settled)
    for (const next of successors.get(path) ?? []) if (count(next, -1) === 0) settled.add(next);

  // What never became ready is on a cycle, or after one.
  const problems: Problem[] = [];
  for (const [path, next] of successors) {
    if (settled.has(path)) continue;
    const back = [...next].map((start) => chain(successors, start, path)).find(Boolean);
    if (!back) continue;
    for (const member of back) settled.add(member);
    const cause = `these nodes wait for each other: ${[path, ...back].join(" → ")}`;
    problems.push(error("cycle", path, null, cause, "Remove one of the connections."));
  }
  return problems;
}

function orphans(document: FlowDocument, graph: Graph): Problem[] {
  const used = new Set([
    ...graph.links.flatMap((link) => [link.source, link.target]),
    ...mentionsIn(document.outputs, []).map((mention) => mention.name),
  ]);
  const top = [...graph.nodes.values()].filter((node) => node.scope === "");
  if (top.length < 2) return [];
  return top
    .filter((node) => !used.has(node.path))
    .map((node) => ({
      ...error(
        "orphan",
        node.path,
        null,
        "it is connected to nothing",
        "It will run on its own. Connect it, or delete it.",
      ),
      severity: "warning",
    }));
}

function omissions(node: GraphNode): Problem[] {
  const config = mapping(node.spec.config);
  const fields = (node.definition?.config_schema ?? [])
    .filter((field) => field.required && field.default === null && (config[field.name] ?? null) === null)
    .map((field) =>
      error("missing-config", node.path, field.name, `'${field.label}' is required`, "Fill it in."),
    );
  const ports = node.ports
    .filter((port) => port.required && getIn(node.spec, portKeys(node, port)) === undefined)
    .map((port) =>
      error(
        "missing-input",
        node.path,
        port.id,
        `the input '${port.id}' is required`,
        "Connect it, or give it a value.",
      ),
    );
  return [...fields, ...ports];
}

function mismatches(graph: Graph): Problem[] {
  return graph.links.flatMap((link) => {
    const from = findPort(graph.nodes.get(link.source), link.sourceHandle);
    const to = findPort(graph.nodes.get(link.target), link.targetHandle);
    const intoAList = typeof link.keys.at(-1) === "number" && !to?.many;
    if (link.kind !== "data" || intoAList || !from || !to || typesConnect(from.types, to.types)) return [];
    const cause = `'${to.id}' takes ${to.types.join(" or ")}, but '${link.source}.${from.id}' gives ${from.types.join(" or ")}`;
    return error(
      "port-type-mismatch",
      link.target,
      to.id,
      cause,
      "Put a node that converts it between them.",
    );
  });
}

export function validateGraph(document: FlowDocument, graph: Graph): Problem[] {
  return [
    ...cycles(graph),
    ...[...graph.nodes.values()].flatMap(omissions),
    ...mismatches(graph),
    ...orphans(document, graph),
  ];
}

/** The server words its advice for the file's text. */
function forTheCanvas(problem: Problem): Problem {
  if (!/`(?:config|inputs|nodes|state):`|^Quote /.test(problem.fix)) return problem;
  if (problem.code.startsWith("unknown-")) return { ...problem, fix: "Rename or remove it." };
  return { ...problem, fix: problem.code.startsWith("missing-") ? "Fill it in." : "Correct it." };
}

/** Errors first, and nothing twice. */
export function mergeProblems(local: readonly Problem[], server: readonly Problem[]): Problem[] {
  const identity = ({ code, node, port }: Problem) =>
    code === "cycle" ? code : `${node} ${code === "missing-config" ? code : port}`;
  const known = new Set(local.filter((problem) => problem.severity === "error").map(identity));
  const all = [...local, ...server.filter((problem) => !known.has(identity(problem))).map(forTheCanvas)];
  return all.toSorted((a, b) => a.severity.localeCompare(b.severity));
}
