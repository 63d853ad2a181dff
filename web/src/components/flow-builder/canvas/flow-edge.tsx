/** A link on the canvas, and the line that is drawn while one is being made. */

import {
  BaseEdge,
  type ConnectionLineComponentProps,
  EdgeLabelRenderer,
  type EdgeProps,
  getBezierPath,
  getSmoothStepPath,
} from "@xyflow/react";
import { X } from "lucide-react";
import { memo, use } from "react";
import { remove } from "../document/edits";
import { EditorContext } from "../editor/editor-store";
import type { CanvasEdge } from "./serializer";

export const FlowEdge = memo(function FlowEdge(edge: EdgeProps<CanvasEdge>) {
  const editor = use(EditorContext);
  const goesUp = edge.targetY < edge.sourceY;
  const [path, x, y] = goesUp ? getSmoothStepPath({ ...edge, borderRadius: 14 }) : getBezierPath(edge);
  const removable = edge.selected && edge.deletable && editor && !editor.getState().readOnly;
  const disconnect = () =>
    editor?.getState().edit((draft, { graph }) => {
      remove(
        draft,
        graph,
        [],
        graph.links.filter((link) => link.id === edge.id),
      );
    });
  return (
    <>
      <BaseEdge
        path={path}
        label={edge.data?.caption}
        labelX={x}
        labelY={y}
        labelBgPadding={[5, 2]}
        labelBgBorderRadius={4}
      />
      {removable && (
        <EdgeLabelRenderer>
          <button
            type="button"
            className="link-remove nopan"
            aria-label="Remove connection"
            style={{ transform: `translate(${x}px, ${y}px) translate(-50%, -50%)` }}
            onClick={disconnect}
          >
            <X />
          </button>
        </EdgeLabelRenderer>
      )}
    </>
  );
});

export function ConnectionLine({
  fromX,
  fromY,
  toX,
  toY,
  fromPosition,
  toPosition,
  connectionStatus,
}: ConnectionLineComponentProps) {
  const [path] = getBezierPath({
    sourceX: fromX,
    sourceY: fromY,
    sourcePosition: fromPosition,
    targetX: toX,
    targetY: toY,
    targetPosition: toPosition,
  });
  return <path className={`connection-line ${connectionStatus ?? ""}`} d={path} />;
}
