/** The library: Task first, then the registry's nodes by category. Drag one in, or click it. */

import { useState } from "react";
import { Button, Hint } from "@/components/ui/button";
import { Notice } from "@/components/ui/feedback";
import { SearchInput } from "@/components/ui/form";
import { NODE_TYPE_MIME, useAddNode } from "../canvas/use-add-node";
import { CATEGORY_LABELS, searchNodes, TASK } from "../document/node-definitions";
import type { NodeDefinition } from "../document/types";
import { NodeIcon } from "./node-icon";
import { useCatalogue } from "./node-registry-client";

function Entry({ definition, about }: { definition: NodeDefinition; about?: string }) {
  const addNode = useAddNode();
  return (
    <Hint text={definition.description || definition.label} side="right">
      <button
        type="button"
        className={about ? "library-entry featured" : "library-entry"}
        aria-label={`Add ${definition.label}`}
        draggable
        onDragStart={(event) => event.dataTransfer.setData(NODE_TYPE_MIME, definition.node_type)}
        onClick={() => addNode(definition.node_type)}
      >
        <NodeIcon of={definition} />
        <span>
          {definition.label}
          {about && <small>{about}</small>}
        </span>
        {definition.deprecated && <span className="badge">Deprecated</span>}
      </button>
    </Hint>
  );
}

export function NodePanel() {
  const { catalogue, unreachable, retry } = useCatalogue();
  const [query, setQuery] = useState("");
  const found = searchNodes(catalogue, query).filter((definition) => definition.node_type !== "task");
  return (
    <aside className="library" aria-label="Node library">
      <div className="library-top">
        <Entry definition={catalogue.get("task") ?? TASK} about="Python or JavaScript" />
        <SearchInput label="Search nodes" value={query} onChange={setQuery} />
      </div>
      <div className="library-list">
        {Object.entries(CATEGORY_LABELS).map(([category, label]) => {
          const members = found.filter((definition) => definition.category === category);
          return (
            members.length > 0 && (
              <section key={category}>
                <h3>{label}</h3>
                {members.map((definition) => (
                  <Entry key={definition.node_type} definition={definition} />
                ))}
              </section>
            )
          );
        })}
        {unreachable && (
          <Notice tone="warning">
            <p>The node registry cannot be reached, so only Task is offered.</p>
            <Button small onClick={() => retry()}>
              Try again
            </Button>
          </Notice>
        )}
        {!unreachable && found.length === 0 && (
          <p className="help">No node matches “{query}”. A Task can do anything that code can.</p>
        )}
      </div>
    </aside>
  );
}
