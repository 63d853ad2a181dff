/** Choose a node by name, right where it will stand: after a double click, or at the loose end of a connection. */

import { Popover } from "radix-ui";
import { useState } from "react";
import { SearchInput } from "@/components/ui/form";
import { moveFocus } from "@/lib/focus";
import { typesConnect } from "../document/connection-validator";
import { CATEGORY_LABELS, searchNodes } from "../document/node-definitions";
import { isOutbound } from "../document/ports";
import type { NodeDefinition, Point, Port } from "../document/types";
import { useEditor } from "../editor/editor-store";
import { NodeIcon } from "./node-icon";

function fits({ node_type, connectors }: NodeDefinition, loose: Port | undefined): boolean {
  if (!loose || loose.role === "order") return true;
  if (node_type === "loop") return isOutbound(loose);
  return connectors.some(({ direction, data_types }) =>
    isOutbound(loose)
      ? direction === "inbound" && typesConnect(loose.types, data_types)
      : direction === "outbound" && typesConnect(data_types, loose.types),
  );
}

interface QuickAddProps {
  /** On the screen. */
  at: Point;
  /** Only the nodes that can be joined to this port are offered. */
  loose?: Port;
  onPick: (type: string) => void;
  onClose: () => void;
}

export function QuickAdd({ at, loose, onPick, onClose }: QuickAddProps) {
  const catalogue = useEditor((state) => state.catalogue);
  const [query, setQuery] = useState("");
  const found = searchNodes(catalogue, query).filter((definition) => fits(definition, loose));
  return (
    <Popover.Root open onOpenChange={onClose}>
      <Popover.Anchor style={{ position: "fixed", left: at.x, top: at.y }} />
      <Popover.Portal>
        <Popover.Content
          className="quick-add"
          aria-label="Add a node"
          collisionPadding={8}
          onKeyDown={moveFocus}
        >
          <form
            onSubmit={(event) => {
              event.preventDefault();
              if (found[0]) onPick(found[0].node_type);
            }}
          >
            <SearchInput label="Find a node" value={query} onChange={setQuery} />
          </form>
          <div className="library-list">
            {found.map((definition) => (
              <button
                key={definition.node_type}
                type="button"
                className="library-entry"
                onClick={() => onPick(definition.node_type)}
              >
                <NodeIcon of={definition} />
                {definition.label}
                <small className="push">{CATEGORY_LABELS[definition.category]}</small>
              </button>
            ))}
            {found.length === 0 && <p className="help">No node that fits here matches “{query}”.</p>}
          </div>
        </Popover.Content>
      </Popover.Portal>
    </Popover.Root>
  );
}
