/** Where things go on the canvas: nodes, the containers around them, and each node's handles. */

import dagre from "@dagrejs/dagre";
import { getIn, isNumber, mapping } from "@/lib/json";
import { successorsOf } from "../document/graph";
import { ERROR_PORT, ORDER_PORT } from "../document/ports";
import type { Box, FlowDocument, Graph, GraphNode, Point, Port, Size } from "../document/types";

export const NODE_SIZE: Size = { width: 224, height: 60 };
export const CONTAINER = { header: 52, footer: 30, side: 32, top: 108, bottom: 76, minWidth: 352 };
const GAP = { across: 40, down: 64 };
const CORNER = 16;
const PORT_WIDTH = 68;

export type Positions = Map<string, Point>;

export function storedPositions(document: FlowDocument): Positions {
  const positions: Positions = new Map();
  for (const [path, at] of Object.entries(mapping(getIn(document, ["ui", "positions"])))) {
    const { x, y } = mapping(at);
    if (isNumber(x) && isNumber(y)) positions.set(path, { x: Number(String(x)), y: Number(String(y)) });
  }
  return positions;
}

const ROWS = [["input", "items"], ["output"], ["variable"], ["result"]];

/** The ports that share an edge of the node. `after` and `error`, which every node has, keep to its corners. */
function rowsOf(node: Pick<GraphNode, "ports">): Port[][] {
  const side = (port: Port) => (port.hint?.endsWith("left") ? -1 : port.hint?.endsWith("right") ? 1 : 0);
  return ROWS.map((roles) =>
    node.ports
      .filter((port) => roles.includes(port.role) && port.handle !== ERROR_PORT.handle)
      .sort((a, b) => side(a) - side(b)),
  );
}

export interface PlacedPort extends Point {
  port: Port;
  /** A port that is alone in its row needs no caption. */
  alone: boolean;
}

/** Inbound handles on top and outbound below, the i-th of n at (i+1)/(n+1). */
export function placePorts(node: Pick<GraphNode, "ports">, { width, height }: Size): PlacedPort[] {
  const levels = [0, height, CONTAINER.header, height - CONTAINER.footer];
  return [
    { port: ORDER_PORT, x: CORNER, y: 0, alone: true },
    ...rowsOf(node).flatMap((row, level) =>
      row.map((port, index) => ({
        port,
        x: (width * (index + 1)) / (row.length + 1),
        y: levels[level] ?? 0,
        alone: row.length === 1,
      })),
    ),
    { port: ERROR_PORT, x: width - CORNER, y: height, alone: true },
  ];
}

function sizeOf(node: GraphNode, children: Box[]): Size {
  const forPorts = PORT_WIDTH * (Math.max(...rowsOf(node).map((row) => row.length)) + 1);
  if (!node.container) return { width: Math.max(NODE_SIZE.width, forPorts), height: NODE_SIZE.height };
  const right = Math.max(0, ...children.map((box) => box.x + box.width));
  const bottom = Math.max(CONTAINER.top + NODE_SIZE.height, ...children.map((box) => box.y + box.height));
  return {
    width: Math.max(CONTAINER.minWidth, forPorts, right + CONTAINER.side),
    height: bottom + CONTAINER.bottom,
  };
}

export function overlaps(a: Box, b: Box): boolean {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

/** The box itself, or the first place to its right where it covers none of the others. */
export function freeSpot(box: Box, others: readonly Box[]): Box {
  let spot = box;
  for (const other of others.toSorted((a, b) => a.x - b.x)) {
    if (overlaps(spot, other)) spot = { ...spot, x: other.x + other.width + GAP.across };
  }
  return spot;
}

/** Above zero if most links leave a node on the side where their other end lies. dagre knows nothing of ports. */
function agreementWithPorts(graph: Graph, centreOf: (path: string) => number | undefined): number {
  const lean = (path: string, handle: string, other: string) => {
    const [node, here, there] = [graph.nodes.get(path), centreOf(path), centreOf(other)];
    if (!node || here === undefined || there === undefined) return 0;
    const placed = placePorts(node, { width: 2, height: 0 }).find(({ port }) => port.handle === handle);
    return placed && !placed.alone ? (placed.x - 1) * Math.sign(there - here) : 0;
  };
  return graph.links.reduce(
    (sum, link) =>
      sum +
      lean(link.source, link.sourceHandle, link.target) +
      lean(link.target, link.targetHandle, link.source),
    0,
  );
}

function arrange(
  graph: Graph,
  sizes: Map<string, Size>,
  successors: Map<string, Set<string>>,
  inside: boolean,
): Positions {
  const layout = new dagre.graphlib.Graph();
  layout.setGraph({ nodesep: GAP.across, edgesep: 2 * GAP.across, ranksep: GAP.down, ranker: "tight-tree" });
  // Numbered, because dagre keeps its nodes in plain objects, where `constructor` is taken.
  const names = new Map([...sizes.keys()].map((path, index) => [path, `n${index}`]));
  for (const [path, size] of sizes) layout.setNode(names.get(path) ?? "", { ...size });
  for (const [path, name] of names) {
    for (const next of successors.get(path) ?? []) layout.setEdge(name, names.get(next) ?? "", {});
  }
  dagre.layout(layout);
  const whole = layout.graph().width ?? 0;
  const mirrored = agreementWithPorts(graph, (path) => layout.node(names.get(path) ?? "")?.x) < 0;
  const margin = Math.max(CONTAINER.side, (CONTAINER.minWidth - whole) / 2);
  const origin = inside ? { x: margin, y: CONTAINER.top } : { x: 0, y: 0 };
  const positions: Positions = new Map();
  for (const [path, name] of names) {
    const { x, y, width, height } = layout.node(name);
    positions.set(path, {
      x: Math.round(origin.x + (mirrored ? whole - x : x) - width / 2),
      y: Math.round(origin.y + y - height / 2),
    });
  }
  return positions;
}

/** Each node's box, relative to its container. Nodes with no position are laid out around the others. */
export function placeNodes(graph: Graph, positions: Positions): Map<string, Box> {
  const bodies = new Map<string, GraphNode[]>([["", []]]);
  for (const node of graph.nodes.values()) bodies.set(node.path, []).get(node.scope)?.push(node);
  const boxes = new Map<string, Box>();
  let successors: Map<string, Set<string>> | undefined;
  const boxesOf = (body: GraphNode[]) => body.flatMap((node) => boxes.get(node.path) ?? []);

  const placeBody = (scope: string): Box[] => {
    const body = bodies.get(scope) ?? [];
    const sizes = new Map(body.map((node) => [node.path, sizeOf(node, placeBody(node.path))]));
    const fixed: Box[] = [];
    for (const [path, size] of sizes) {
      const at = positions.get(path);
      if (!at) continue;
      fixed.push({ ...at, ...size });
      boxes.set(path, { ...at, ...size });
    }
    if (fixed.length < body.length) {
      successors ??= successorsOf(graph);
      const displaced = new Map<string, Box>();
      for (const [path, at] of arrange(graph, sizes, successors, scope !== "")) {
        if (boxes.has(path)) continue;
        const box = { ...NODE_SIZE, ...sizes.get(path), ...at };
        (fixed.some((other) => overlaps(box, other)) ? displaced : boxes).set(path, box);
      }
      for (const [path, box] of displaced) boxes.set(path, freeSpot(box, boxesOf(body)));
    }
    return boxesOf(body);
  };
  placeBody("");
  return boxes;
}

/** A container's corner in the canvas's own coordinates. */
export function originOf(graph: Graph, boxes: Map<string, Box>, scope: string): Point {
  const origin = { x: 0, y: 0 };
  for (let node = graph.nodes.get(scope); node; node = graph.nodes.get(node.scope)) {
    origin.x += boxes.get(node.path)?.x ?? 0;
    origin.y += boxes.get(node.path)?.y ?? 0;
  }
  return origin;
}

/** A point of the canvas as a position in a scope, kept clear of a container's header and side. */
export function positionIn(graph: Graph, boxes: Map<string, Box>, scope: string, at: Point): Point {
  if (scope === "") return { x: at.x, y: at.y };
  const origin = originOf(graph, boxes, scope);
  return { x: Math.max(CONTAINER.side, at.x - origin.x), y: Math.max(CONTAINER.top - 20, at.y - origin.y) };
}

/** The innermost container for which `holds` is true, given its box on the canvas; empty if none. */
export function containerWhere(
  graph: Graph,
  boxes: Map<string, Box>,
  holds: (box: Box, path: string) => boolean,
): string {
  const inner = [...graph.nodes.values()].findLast((node) => {
    const box = node.container && boxes.get(node.path);
    return box && holds({ ...box, ...originOf(graph, boxes, node.path) }, node.path);
  });
  return inner?.path ?? "";
}
