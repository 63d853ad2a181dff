/** The canvas that the designer and the run console share: it draws a graph and reports the selection. */

import { replaceEqualDeep } from "@tanstack/react-query";
import {
  Background,
  ConnectionMode,
  MiniMap,
  Panel,
  ReactFlow,
  type ReactFlowProps,
  useReactFlow,
  useViewportStore,
  type Viewport,
} from "@xyflow/react";
import { Maximize, ZoomIn, ZoomOut } from "lucide-react";
import { useCallback, useLayoutEffect, useMemo, useRef, useState } from "react";
import { IconButton } from "@/components/ui/button";
import type { Box, Graph, Point, Size } from "../document/types";
import type { Selection } from "../editor/editor-store";
import { ConnectionLine, FlowEdge } from "./flow-edge";
import { FlowNode } from "./flow-node";
import { hidePortTooltip, PortTooltip } from "./port-tooltip";
import { type CanvasEdge, type CanvasNode, type Mark, toCanvas } from "./serializer";
import { FIT } from "./use-reveal";

const NODE_TYPES = { step: FlowNode, container: FlowNode };
const EDGE_TYPES = { link: FlowEdge };
const MULTI_SELECT = ["Meta", "Control", "Shift"];
const MINIMAP = { width: 144, height: 96 };
const MARGIN = 48;
const SMALLEST_READABLE_ZOOM = 0.55;
const DRAW_ALL_UP_TO = 100;

/** The whole flow if it would be readable, and otherwise its beginning. */
function openingView(nodes: CanvasNode[], view: Size): Viewport {
  const boxes = nodes
    .filter((node) => !node.parentId)
    .map(({ position, width = 0, height = 0 }) => ({ ...position, width, height }))
    .sort((a, b) => a.y - b.y);
  const first = boxes[0];
  if (!first) return { x: 0, y: 0, zoom: 1 };
  const left = Math.min(...boxes.map((box) => box.x));
  const width = Math.max(...boxes.map((box) => box.x + box.width)) - left;
  const height = Math.max(...boxes.map((box) => box.y + box.height)) - first.y;
  const [across, down] = [(view.width - 2 * MARGIN) / width, (view.height - 2 * MARGIN) / height];
  const zoom = Math.max(SMALLEST_READABLE_ZOOM, Math.min(1, across, down));
  const centre = across >= zoom ? left + width / 2 : first.x + first.width / 2;
  const top = Math.max(MARGIN, (view.height - height * zoom) / 2);
  return { x: view.width / 2 - centre * zoom, y: top - first.y * zoom, zoom };
}

/** Keep the objects that have not changed, so that React Flow passes over them. */
function useStable<T extends { id: string }>(items: T[]): T[] {
  const previous = useRef(new Map<string, T>());
  return useMemo(() => {
    const stable = items.map((item) => replaceEqualDeep(previous.current.get(item.id), item));
    previous.current = new Map(stable.map((item) => [item.id, item]));
    return stable;
  }, [items]);
}

function withSelection<T extends { id: string }>(items: T[], ids: string[]): T[] {
  const selected = new Set(ids);
  return items.map((item) => (selected.has(item.id) ? { ...item, selected: true } : item));
}

function ZoomControls() {
  const flow = useReactFlow();
  const percent = useViewportStore(({ transform }) => Math.round(transform[2] * 100));
  return (
    <Panel position="bottom-left" className="zoom-controls">
      <IconButton
        side="top"
        icon={ZoomOut}
        label="Zoom out"
        onClick={() => flow.zoomOut({ duration: 120 })}
      />
      <button
        type="button"
        className="button quiet"
        aria-label="Reset zoom"
        onClick={() => flow.zoomTo(1, { duration: 120 })}
      >
        {percent}%
      </button>
      <IconButton side="top" icon={ZoomIn} label="Zoom in" onClick={() => flow.zoomIn({ duration: 120 })} />
      <IconButton side="top" icon={Maximize} label="Fit to view" onClick={() => flow.fitView(FIT)} />
    </Panel>
  );
}

const minimapClass = (node: CanvasNode) => `${node.type} ${node.data.run?.state ?? ""}`;

interface CanvasProps extends Omit<ReactFlowProps<CanvasNode, CanvasEdge>, "onSelect" | "onMove"> {
  graph: Graph;
  boxes: Map<string, Box>;
  marks: Map<string, Mark>;
  selection: Selection;
  onSelect: (update: (selection: Selection) => Selection) => void;
  /** Without it nothing can be moved or connected. */
  onMove?: (positions: Map<string, Point>) => void;
}

export function Canvas({ graph, boxes, marks, selection, onSelect, onMove, children, ...rest }: CanvasProps) {
  const frame = useRef<HTMLDivElement>(null);
  const [viewport, setViewport] = useState<Viewport>();
  const [dragged, setDragged] = useState<Map<string, Point>>();
  const far = useViewportStore(({ transform }) => transform[2] < 0.35);

  const drawn = useMemo(() => toCanvas(graph, boxes, marks), [graph, boxes, marks]);
  const resting = useStable(
    useMemo(() => withSelection(drawn.nodes, selection.nodes), [drawn, selection.nodes]),
  );
  const edges = useStable(
    useMemo(() => {
      const open = new Set(selection.nodes);
      const shown = drawn.edges.filter(({ data, target }) => !data?.minor || open.has(target));
      return withSelection(shown, selection.links);
    }, [drawn, selection]),
  );
  const nodes = useMemo(() => {
    if (!dragged) return resting;
    return resting.map((node) => {
      const position = dragged.get(node.id);
      return position ? { ...node, position, dragging: true } : node;
    });
  }, [resting, dragged]);

  useLayoutEffect(() => {
    if (!viewport && frame.current) setViewport(openingView(resting, frame.current.getBoundingClientRect()));
  }, [viewport, resting]);

  const reselect = useCallback(
    (kind: keyof Selection, changes: { id: string; selected: boolean }[]) => {
      if (changes.length === 0) return;
      onSelect((current) => {
        const ids = new Set(current[kind]);
        for (const { id, selected } of changes) selected ? ids.add(id) : ids.delete(id);
        return { ...current, [kind]: [...ids] };
      });
    },
    [onSelect],
  );

  const onNodesChange = useCallback<NonNullable<CanvasProps["onNodesChange"]>>(
    (changes) => {
      reselect("nodes", changes.getByType("select"));
      const moves = changes.getByType("position");
      if (moves.length === 0) return;
      const positions = new Map(
        moves.flatMap(({ id, position }) => (position ? [[id, position] as const] : [])),
      );
      const underWay = moves.some((move) => move.dragging);
      setDragged(underWay ? positions : undefined);
      if (!underWay) onMove?.(positions);
    },
    [reselect, onMove],
  );

  const onEdgesChange = useCallback<NonNullable<CanvasProps["onEdgesChange"]>>(
    (changes) => reselect("links", changes.getByType("select")),
    [reselect],
  );

  return (
    <div ref={frame} className={`canvas${far ? " far" : ""}${onMove ? " editable" : ""}`}>
      {viewport && (
        <ReactFlow
          aria-label="Flow canvas"
          nodes={nodes}
          edges={edges}
          nodeTypes={NODE_TYPES}
          edgeTypes={EDGE_TYPES}
          defaultViewport={viewport}
          onNodesChange={onNodesChange}
          onEdgesChange={onEdgesChange}
          onMoveStart={hidePortTooltip}
          nodesDraggable={onMove !== undefined}
          nodesConnectable={onMove !== undefined}
          connectionMode={ConnectionMode.Loose}
          connectionLineComponent={ConnectionLine}
          connectionRadius={28}
          connectOnClick={false}
          deleteKeyCode={null}
          multiSelectionKeyCode={MULTI_SELECT}
          elevateNodesOnSelect={false}
          onlyRenderVisibleElements={nodes.length > DRAW_ALL_UP_TO}
          zoomOnDoubleClick={false}
          minZoom={0.04}
          maxZoom={2}
          {...rest}
        >
          {!far && <Background gap={20} size={1.4} />}
          <ZoomControls />
          {nodes.length > 0 && (
            <MiniMap pannable zoomable nodeClassName={minimapClass} nodeBorderRadius={12} style={MINIMAP} />
          )}
          {children}
        </ReactFlow>
      )}
      <PortTooltip />
    </div>
  );
}
