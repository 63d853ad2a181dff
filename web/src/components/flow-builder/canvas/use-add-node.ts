/** Add a node where it was dropped or, when it was only clicked, in a free place in view. */

import { useReactFlow } from "@xyflow/react";
import { current } from "immer";
import { checkConnection, connectionToNode } from "../document/connection-validator";
import { addNode, connect } from "../document/edits";
import { readGraph } from "../document/graph";
import { newNodeSpec } from "../document/node-definitions";
import type { End, FlowDocument, Point } from "../document/types";
import { useEditorStore } from "../editor/editor-store";
import { containerWhere, freeSpot, NODE_SIZE, originOf, overlaps, positionIn } from "./layout";
import { canvasBox, useReveal } from "./use-reveal";

export const NODE_TYPE_MIME = "application/x-dagy-node-type";
const GAP = 64;

export function useAddNode() {
  const store = useEditorStore();
  const flow = useReactFlow();
  const reveal = useReveal();

  return (type: string, dropped?: Point, joined?: End) => {
    const { graph, boxes, selection, catalogue, ports, edit } = store.getState();
    const view = canvasBox();
    // Left of the middle if a panel is about to open.
    const centre =
      dropped ??
      flow.screenToFlowPosition({
        x: view.left + view.width / (selection.nodes.length === 1 ? 2 : 3),
        y: view.top + view.height / 4,
      });
    const selected = dropped ? undefined : graph.nodes.get(selection.nodes[0] ?? "");
    const above = selected && boxes.get(selected.path);

    const under = containerWhere(graph, boxes, (box) => overlaps(box, { ...centre, width: 0, height: 0 }));
    const scope = dropped ? under : (selected?.scope ?? "");
    const corner = { x: centre.x - NODE_SIZE.width / 2, y: centre.y - NODE_SIZE.height / 2 };
    const wanted = above
      ? { x: above.x, y: above.y + above.height + GAP }
      : positionIn(graph, boxes, scope, corner);
    const siblings = [...graph.nodes.values()].flatMap(
      (node) => (node.scope === scope && boxes.get(node.path)) || [],
    );
    const at = dropped ? wanted : freeSpot({ ...wanted, ...NODE_SIZE }, siblings);

    const add = (draft: FlowDocument) => {
      const path = addNode(draft, graph, scope, newNodeSpec(type), at);
      if (joined) {
        const grown = readGraph(current(draft), catalogue, ports);
        const connection = connectionToNode(grown, joined, path);
        if (connection && checkConnection(grown, connection).length === 0) connect(draft, grown, connection);
      }
      return [path];
    };
    edit(add, { pin: true });
    const origin = originOf(graph, boxes, scope);
    // The node's panel opens now, and takes some of the canvas.
    requestAnimationFrame(() => reveal({ x: origin.x + at.x, y: origin.y + at.y, ...NODE_SIZE }));
  };
}
