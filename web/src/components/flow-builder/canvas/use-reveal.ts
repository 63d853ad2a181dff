/** Bring a part of the canvas into view, moving the view as little as will do. */

import { useReactFlow } from "@xyflow/react";
import { useCallback } from "react";
import type { Box } from "../document/types";

const MARGIN = 24;
const READABLE_ZOOM = 0.5;
const duration = matchMedia("(prefers-reduced-motion: reduce)").matches ? 0 : 200;

export const FIT = { padding: "48px", maxZoom: 1, duration } as const;

export function canvasBox(): DOMRect {
  return document.querySelector(".canvas")?.getBoundingClientRect() ?? new DOMRect();
}

/** How far a span must move to lie between two bounds. If it is too long, its start wins. */
function shift(from: number, to: number, low: number, high: number): number {
  return from >= low && to <= high ? 0 : Math.max(low + MARGIN - from, Math.min(0, high - MARGIN - to));
}

/** Call it after a frame if a panel is opening, since that takes some of the canvas. */
export function useReveal() {
  const flow = useReactFlow();
  return useCallback(
    ({ x, y, width, height }: Box, { zoomIn = true } = {}) => {
      const now = flow.getViewport();
      if (zoomIn && now.zoom < READABLE_ZOOM) {
        void flow.setCenter(x + width / 2, y + height / 2, { zoom: 0.7, duration });
        return;
      }
      const view = canvasBox();
      const from = flow.flowToScreenPosition({ x, y });
      const across = shift(from.x, from.x + width * now.zoom, view.left, view.right);
      const down = shift(from.y, from.y + height * now.zoom, view.top, view.bottom);
      if (across || down) void flow.setViewport({ ...now, x: now.x + across, y: now.y + down }, { duration });
    },
    [flow],
  );
}

/** Call it as a panel may be opening. A flow that was all in view stays so if it can, or else this node does. */
export function useMakeRoom() {
  const flow = useReactFlow();
  const reveal = useReveal();
  return (path?: string) => {
    const before = canvasBox();
    requestAnimationFrame(() => {
      const view = canvasBox();
      if (view.width === before.width) return;
      const all = flow.getNodesBounds(flow.getNodes());
      const now = flow.getViewport();
      const zoom = Math.min(now.zoom, (view.width - 2 * MARGIN) / all.width);
      const [left, right] = [all.x * now.zoom + now.x, (all.x + all.width) * now.zoom + now.x];
      if (left >= 0 && right <= before.width && zoom >= 0.75 * now.zoom) {
        const middle = (view.height / 2 - now.y) / now.zoom;
        if (right > view.width)
          void flow.setViewport(
            { x: view.width / 2 - (all.x + all.width / 2) * zoom, y: view.height / 2 - middle * zoom, zoom },
            { duration },
          );
      } else if (path) reveal(flow.getNodesBounds([path]), { zoomIn: false });
    });
  };
}
