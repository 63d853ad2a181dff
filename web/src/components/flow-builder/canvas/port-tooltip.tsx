/** The one tooltip that every handle of a canvas shares. */

import { useEffect } from "react";
import { createPortal } from "react-dom";
import { create } from "zustand";
import { Prose } from "@/components/ui/prose";
import { isOutbound } from "../document/ports";
import type { Port } from "../document/types";

const useHovered = create<{ port: Port; holds: string; at: DOMRect } | null>(() => null);

export function showPortTooltip(port: Port, holds: string, handle: Element): void {
  useHovered.setState({ port, holds, at: handle.getBoundingClientRect() }, true);
}

export function hidePortTooltip(): void {
  useHovered.setState(null, true);
}

export function PortTooltip() {
  const hovered = useHovered();
  useEffect(() => hidePortTooltip, []);
  if (!hovered) return null;
  const { port, holds, at } = hovered;
  const below = isOutbound(port);
  const style = { left: at.left + at.width / 2, top: below ? at.bottom + 10 : at.top - 10 };
  return createPortal(
    <div className={`port-tooltip ${below ? "below" : "above"}`} role="tooltip" style={style}>
      <strong>{port.name}</strong>
      {port.description && (
        <p>
          <Prose>{port.description}</Prose>
        </p>
      )}
      {holds && (
        <p>
          It holds <code>{holds}</code>, which a connection would replace.
        </p>
      )}
      <div className="row">
        {port.role !== "order" && port.types.map((type) => <code key={type}>{type}</code>)}
        {!below && <span>{port.required ? "Required" : "Optional"}</span>}
        {!below && port.many && <span>· takes several</span>}
      </div>
    </div>,
    document.body,
  );
}
