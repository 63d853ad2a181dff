/** Editing on the canvas: dropping, moving and connecting nodes, with the reason when a connection is refused. */

import {
  type Connection as Dragged,
  type FinalConnectionState,
  Panel,
  useConnection,
  useReactFlow,
} from "@xyflow/react";
import { current } from "immer";
import { Ban, Plus, Workflow } from "lucide-react";
import { type DragEvent, useCallback, useMemo, useState } from "react";
import { createPortal } from "react-dom";
import { toast } from "sonner";
import type { Run } from "@/components/run-console/run-queries";
import { Button } from "@/components/ui/button";
import { Empty } from "@/components/ui/feedback";
import { checkConnection, connectionToNode, orient } from "../document/connection-validator";
import { readGraph } from "../document/graph";
import { findPort } from "../document/ports";
import type { Connection, End, Graph, Point, Problem } from "../document/types";
import { type Selection, useEditor, useEditorStore } from "../editor/editor-store";
import { join } from "../editor/join";
import { QuickAdd } from "../library/quick-add";
import { Canvas } from "./canvas";
import { applyDrop, type Mark, marksOfRun, uncover } from "./serializer";
import { NODE_TYPE_MIME, useAddNode } from "./use-add-node";
import { useMakeRoom, useReveal } from "./use-reveal";

function oriented(
  graph: Graph,
  { source, sourceHandle, target, targetHandle }: Partial<Dragged>,
): Connection {
  return orient(graph, {
    source: source ?? "",
    sourceHandle: sourceHandle ?? "",
    target: target ?? "",
    targetHandle: targetHandle ?? "",
  });
}

function reasonAgainst(graph: Graph, connection: Connection): string {
  return checkConnection(graph, connection)
    .map((refusal) => refusal.message)
    .join(" ");
}

function refuse(reason: string): void {
  if (reason) toast.error("Not connected", { id: "refusal", description: reason });
}

function refusalOf(
  graph: Graph,
  { fromHandle, toHandle }: Pick<FinalConnectionState, "fromHandle" | "toHandle">,
): string {
  if (!fromHandle || !toHandle || (fromHandle.nodeId === toHandle.nodeId && fromHandle.id === toHandle.id))
    return "";
  const dragged = {
    source: fromHandle.nodeId,
    sourceHandle: fromHandle.id,
    target: toHandle.nodeId,
    targetHandle: toHandle.id,
  };
  return reasonAgainst(graph, oriented(graph, dragged));
}

function isOpenSpace(element: EventTarget | null): boolean {
  return element instanceof Element && element.matches(".react-flow__pane, .container-body");
}

function LiveRefusal() {
  const graph = useEditor((state) => state.graph);
  const connection = useConnection();
  const flow = useReactFlow();
  const reason = connection.isValid ? "" : refusalOf(graph, connection);
  if (!reason || !connection.to) return null;
  const { x: left, y: top } = flow.flowToScreenPosition(connection.to);
  return createPortal(
    <div className="refusal" role="alert" style={{ left, top }}>
      <Ban />
      {reason}
    </div>,
    document.body,
  );
}

export function EditorCanvas({ problems, run }: { problems: Problem[]; run?: Run }) {
  const store = useEditorStore();
  const { graph, boxes, selection, readOnly, edit } = useEditor((state) => state);
  const flow = useReactFlow();
  const addNode = useAddNode();
  const reveal = useReveal();
  const makeRoom = useMakeRoom();
  const [adding, setAdding] = useState<{ at: Point; joined?: End }>();

  const marks = useMemo(() => {
    if (run) return marksOfRun(run);
    const worstLast = problems.toReversed();
    return new Map<string, Mark>(
      worstLast.map(({ node, severity, cause }) => [node ?? "", { problem: { severity, cause } }]),
    );
  }, [problems, run]);

  const select = useCallback(
    (update: (selection: Selection) => Selection) =>
      store.getState().select(update(store.getState().selection)),
    [store],
  );
  const move = useCallback(
    (positions: Map<string, Point>) =>
      edit(
        (draft, state) => {
          const paths = applyDrop(draft, state.graph, state.boxes, positions);
          uncover(draft, readGraph(current(draft), state.catalogue, state.ports), state.laidOut);
          // Arranging nodes opens no panel.
          return state.selection.nodes.some((path) => positions.has(path)) ? paths : undefined;
        },
        { key: `move ${[...positions.keys()]}` },
      ),
    [edit],
  );

  const drop = (event: DragEvent) => {
    const type = event.dataTransfer.getData(NODE_TYPE_MIME);
    if (!type) return;
    event.preventDefault();
    addNode(type, flow.screenToFlowPosition({ x: event.clientX, y: event.clientY }));
  };

  const endConnection = (event: MouseEvent | TouchEvent, ended: FinalConnectionState) => {
    const pointer = "changedTouches" in event ? event.changedTouches[0] : event;
    if (ended.isValid || !ended.fromHandle || !pointer) return;
    if (ended.toHandle) return refuse(refusalOf(graph, ended));
    const joined = { node: ended.fromHandle.nodeId, handle: ended.fromHandle.id ?? "" };
    const at = { x: pointer.clientX, y: pointer.clientY };
    const under = document.elementFromPoint(at.x, at.y);
    if (isOpenSpace(under)) return setAdding({ at, joined });
    const path = under?.closest<HTMLElement>(".react-flow__node")?.dataset.id;
    const connection = path && path !== joined.node ? connectionToNode(graph, joined, path) : undefined;
    if (!connection) return;
    const reason = reasonAgainst(graph, connection);
    if (reason) refuse(reason);
    else join(store, connection);
  };

  return (
    <Canvas
      graph={graph}
      boxes={boxes}
      marks={marks}
      selection={selection}
      onSelect={select}
      onMove={readOnly ? undefined : move}
      isValidConnection={(dragged) => checkConnection(graph, oriented(graph, dragged)).length === 0}
      onConnect={(dragged) => join(store, oriented(graph, dragged))}
      onNodeClick={({ target }, node) => isOpenSpace(target) || makeRoom(node.id)}
      onKeyUp={({ key, target }) => {
        const path =
          target instanceof HTMLElement && target.matches(".react-flow__node") && target.dataset.id;
        if (key === "Enter" && path) reveal(flow.getNodesBounds([path]), { zoomIn: false });
      }}
      selectNodesOnDrag={false}
      onConnectEnd={endConnection}
      onDoubleClick={({ target, clientX: x, clientY: y }) => {
        if (!readOnly && isOpenSpace(target)) setAdding({ at: { x, y } });
      }}
      onDragOver={(event) => event.dataTransfer.types.includes(NODE_TYPE_MIME) && event.preventDefault()}
      onDrop={drop}
    >
      <LiveRefusal />
      {adding && (
        <QuickAdd
          at={adding.at}
          loose={adding.joined && findPort(graph.nodes.get(adding.joined.node), adding.joined.handle)}
          onPick={(type) => {
            addNode(type, flow.screenToFlowPosition(adding.at), adding.joined);
            setAdding(undefined);
          }}
          onClose={() => setAdding(undefined)}
        />
      )}
      {graph.nodes.size === 0 && !readOnly && (
        <Panel position="top-center" className="canvas-empty">
          <Empty
            icon={Workflow}
            title="Start with a Task"
            actions={
              <Button icon={Plus} onClick={() => addNode("task")}>
                Add a Task
              </Button>
            }
          >
            Drag one in from the left and write Python or JavaScript. Then join an output, below a node, to an
            input, above another.
          </Empty>
        </Panel>
      )}
    </Canvas>
  );
}
