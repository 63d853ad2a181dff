/**
 * Between the flow and the canvas. `toCanvas` draws a graph; `applyDrop` writes a drag back.
 *
 * Nothing is rebuilt from the canvas, so what it does not draw cannot be lost.
 */

import { type Edge, type Node, Position } from "@xyflow/react";
import type { Schemas } from "@/api/client";
import type { State } from "@/components/ui/state";
import { getIn, mapping, text } from "@/lib/json";
import { moveNode, outermost, portKeys } from "../document/edits";
import { bodyKeys, isWithin } from "../document/graph";
import { TASK } from "../document/node-definitions";
import { ERROR_PORT, isOutbound, isStateLoop } from "../document/ports";
import { setPosition } from "../document/positions";
import type { Box, FlowDocument, Graph, GraphNode, Link, Point, Problem } from "../document/types";
import {
  containerWhere,
  freeSpot,
  originOf,
  overlaps,
  type PlacedPort,
  placeNodes,
  placePorts,
  positionIn,
  storedPositions,
} from "./layout";

export const HANDLE_SIZE = 12;

/** What is laid over a node: its worst problem in the designer, or its state in a run. */
export interface Mark {
  problem?: Pick<Problem, "severity" | "cause">;
  run?: Omit<Schemas["NodeTotals"], "state"> & { state: State };
}

export type NodeView = Mark & {
  id: string;
  caption: string;
  icon: string;
  category: string;
  color: string;
  unknown: boolean;
  conditional: boolean;
  mapped: boolean;
  empty: boolean;
  ports: (PlacedPort & { connected: boolean; holds: string })[];
};

export type CanvasNode = Node<Pick<NodeView, keyof NodeView>, "step" | "container">;
export type CanvasEdge = Edge<{ caption: string; minor: boolean }, "link">;

export function marksOfRun(run: Schemas["RunDetails"]): Map<string, Mark> {
  const shownState = ({ state, counts, decisions, total }: Schemas["NodeTotals"]): State => {
    if (state === "running" && run.interrupted) return "interrupted";
    // In a run that only waits, a container that is still open does no work.
    if (state === "running" && run.state === "waiting") return "waiting";
    if (state !== "completed") return state;
    if (counts.failed || counts.timed_out) return "failed";
    return decisions.rejected === total ? "rejected" : state;
  };
  return new Map(
    Object.entries(run.nodes).map(([path, node]) => [path, { run: { ...node, state: shownState(node) } }]),
  );
}

function bare(expression: unknown): string {
  return text(expression).replace(/^\$\{\{\s*(.*?)\s*\}\}$/s, "$1");
}

function captionOf({ spec, type, definition }: GraphNode): string {
  if (type === "loop") {
    if (isStateLoop(spec)) return `while ${bare(spec.while) || "…"}`;
    return `for each ${text(spec.as) || "item"} in ${bare(spec.for_each) || "…"}`;
  }
  const config = mapping(spec.config);
  if (type === "task")
    return text(config.import_path) || (config.language === "javascript" ? "JavaScript" : "Python");
  if (type === "python_function" && spec.call) return text(spec.call);
  return definition?.label ?? `Unknown type: ${type}`;
}

export function handleSide(port: PlacedPort["port"]): Position {
  return isOutbound(port) ? Position.Bottom : Position.Top;
}

function toNode(node: GraphNode, box: Box, linked: Set<string>, empty: boolean, mark?: Mark): CanvasNode {
  const { icon, category, color } = node.definition ?? TASK;
  const { x, y, ...size } = box;
  const ports = placePorts(node, size).map((placed) => {
    const connected = linked.has(`${node.path} ${placed.port.handle}`);
    const isGiven = !connected && ["input", "items"].includes(placed.port.role);
    return {
      ...placed,
      connected,
      holds: isGiven ? bare(getIn(node.spec, portKeys(node, placed.port))).slice(0, 60) : "",
    };
  });
  const caption = captionOf(node);
  return {
    id: node.path,
    type: node.container ? "container" : "step",
    parentId: node.scope || undefined,
    position: { x, y },
    // Sizes and handles are given, so a large flow is drawn without measuring it first.
    ...size,
    measured: size,
    handles: ports.map((placed) => ({
      id: placed.port.handle,
      type: isOutbound(placed.port) ? "source" : "target",
      position: handleSide(placed.port),
      x: placed.x - HANDLE_SIZE / 2,
      y: placed.y - HANDLE_SIZE / 2,
      width: HANDLE_SIZE,
      height: HANDLE_SIZE,
    })),
    ariaLabel: [node.path, caption, mark?.run?.state].filter(Boolean).join(", "),
    data: {
      ...mark,
      id: node.id,
      caption,
      icon,
      category,
      color,
      unknown: !node.definition && !node.container,
      conditional: node.spec.when !== undefined,
      mapped: node.type !== "loop" && node.spec.for_each !== undefined,
      empty,
      ports,
    },
  };
}

function edgeCaption({ kind, keys, targetHandle }: Link): string {
  if (kind === "order") return keys[0] === "after_any" ? "after any" : "";
  return targetHandle.startsWith("order:") ? String(keys[0] === "config" ? keys[1] : keys[0]) : "";
}

/** A mention that tells nothing of the order of work. Drawn always, such links would bury a loop's body. */
function isMinor(link: Link, feeding: Set<string>, joined: Set<string>): boolean {
  if (link.kind !== "reference") return false;
  if (joined.has(`${link.source} ${link.target}`)) return true;
  return link.sourceHandle.startsWith("variable:") || (isResult(link) && feeding.has(link.source));
}

function isResult(link: Link): boolean {
  return link.targetHandle.startsWith("result:");
}

/** One line for all the mentions that join the same two ports. */
function withoutRepeats(links: Link[]): Link[] {
  const identity = ({ id, removable, source, sourceHandle, target, targetHandle }: Link) =>
    removable ? id : [source, sourceHandle, target, targetHandle].join(" ");
  return [...new Map(links.toReversed().map((link) => [identity(link), link])).values()].reverse();
}

function toEdge(link: Link, marks: Map<string, Mark>, minor: boolean): CanvasEdge {
  const { id, source, sourceHandle, target, targetHandle } = link;
  const states = [source, target].map((path) => marks.get(path)?.run?.state);
  const classes = [
    `link-${link.kind}`,
    sourceHandle === ERROR_PORT.handle && "link-error",
    states.includes("skipped") && "link-dead",
    states[1] === "running" && !isResult(link) && "link-active",
  ];
  return {
    id,
    type: "link",
    source,
    sourceHandle,
    target,
    targetHandle,
    className: classes.filter(Boolean).join(" "),
    deletable: link.removable,
    ariaLabel: `${link.kind} link from ${source} to ${target}`,
    data: { caption: edgeCaption(link), minor },
  };
}

export function toCanvas(graph: Graph, boxes: Map<string, Box>, marks: Map<string, Mark>) {
  const linked = new Set(
    graph.links.flatMap((link) => [
      `${link.source} ${link.sourceHandle}`,
      `${link.target} ${link.targetHandle}`,
    ]),
  );
  const filled = new Set([...graph.nodes.values()].map((node) => node.scope));
  const nodes = [...graph.nodes.values()].flatMap((node) => {
    const box = boxes.get(node.path);
    return box ? toNode(node, box, linked, !filled.has(node.path), marks.get(node.path)) : [];
  });
  const joined = new Set(
    graph.links.flatMap((link) => (link.removable ? `${link.source} ${link.target}` : [])),
  );
  const feeding = new Set(graph.links.flatMap((link) => (isResult(link) ? [] : link.source)));
  return {
    nodes,
    edges: withoutRepeats(graph.links).map((link) => toEdge(link, marks, isMinor(link, feeding, joined))),
  };
}

/** A node joins the container under its centre, and leaves one only when dragged clear of it. */
function scopeAfterDrop(
  graph: Graph,
  boxes: Map<string, Box>,
  node: GraphNode,
  box: Box,
  dragged: GraphNode[],
): string {
  const centre = { x: box.x + box.width / 2, y: box.y + box.height / 2, width: 0, height: 0 };
  return containerWhere(
    graph,
    boxes,
    (container, path) =>
      !dragged.some((other) => isWithin(path, other.path)) &&
      overlaps(container, isWithin(node.path, path) ? box : centre),
  );
}

/** Write the positions where a drag ended. Gives the nodes' paths, which change with their container. */
export function applyDrop(
  draft: FlowDocument,
  graph: Graph,
  boxes: Map<string, Box>,
  dropped: Map<string, Point>,
) {
  const nodes = outermost(graph, [...dropped.keys()]);
  const drops = nodes.map((node) => {
    const origin = originOf(graph, boxes, node.scope);
    const box = { x: 0, y: 0, width: 0, height: 0, ...boxes.get(node.path), ...dropped.get(node.path) };
    const at = { ...box, x: origin.x + box.x, y: origin.y + box.y };
    return { node, at, scope: scopeAfterDrop(graph, boxes, node, at, nodes) };
  });
  // What is dragged together enters a container together, and keeps its shape there.
  const entered = drops.find(({ node, scope }) => !isWithin(node.path, scope))?.scope;
  const corner = { x: Math.min(...drops.map(({ at }) => at.x)), y: Math.min(...drops.map(({ at }) => at.y)) };
  return drops.map(({ node, at, scope: under }) => {
    const wanted = entered ?? under;
    const isTaken = getIn(draft, [...bodyKeys(graph.nodes.get(wanted)), node.id]) !== undefined;
    const scope = isTaken ? node.scope : wanted;
    const path = scope === node.scope ? node.path : moveNode(draft, graph, node, scope);
    const anchor = scope === entered ? corner : at;
    const { x, y } = positionIn(graph, boxes, scope, anchor);
    setPosition(draft, path, { x: x + at.x - anchor.x, y: y + at.y - anchor.y });
    return path;
  });
}

/** Move aside each node that a container covers and does not hold, since it would look as if it were inside. */
export function uncover(draft: FlowDocument, graph: Graph, laidOut: Map<string, Point>): void {
  const boxes = placeNodes(graph, new Map([...laidOut, ...storedPositions(draft)]));
  for (const container of graph.nodes.values()) {
    const frame = container.container && boxes.get(container.path);
    if (!frame) continue;
    const siblings = [...graph.nodes.values()].filter((node) => node.scope === container.scope);
    for (const node of siblings) {
      const box = boxes.get(node.path);
      if (node === container || !box || !overlaps(box, frame)) continue;
      const spot = freeSpot(
        box,
        siblings.flatMap((other) => (other !== node && boxes.get(other.path)) || []),
      );
      boxes.set(node.path, spot);
      setPosition(draft, node.path, spot);
    }
  }
}
