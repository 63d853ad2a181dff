/** Bind inputs to the settings of a node or of the flow, and list what their expressions may mention. */

import { queryClient, secretsQuery } from "@/api/queries";
import { getIn, type Key, mapping, setIn } from "@/lib/json";
import { setSetting } from "../document/edits";
import { lookUp } from "../document/graph";
import { portsWithRole, variablesOf } from "../document/ports";
import { renameEntry } from "../document/renames";
import type { GraphNode } from "../document/types";
import { type EditorState, useEditor } from "../editor/editor-store";

export interface Binding {
  value: unknown;
  onChange: (value: unknown) => void;
  /** Its keys in the document. */
  place: Key[];
  /** Rename one of its entries, and the references to that. */
  onRename: (from: string, to: string) => void;
}

export type Bind = (...keys: Key[]) => Binding;

/** Of the node, or of the flow itself if none is given. */
export function useSettings(node?: GraphNode): Bind {
  const document = useEditor((state) => state.document);
  const edit = useEditor((state) => state.edit);
  return (...keys) => ({
    value: getIn(node?.spec ?? document, keys),
    place: [...(node?.keys ?? []), ...keys],
    onRename: (from, to) =>
      edit((draft, { graph }) =>
        renameEntry(draft, graph, node && graph.nodes.get(node.path), keys, from, to),
      ),
    onChange: (value) =>
      edit((draft) => (node ? setSetting(draft, node, keys, value) : setIn(draft, keys, value)), {
        key: [node?.path, ...keys].join(" "),
      }),
  });
}

/** A switch that leaves the setting out when it has its usual value. */
export function asSwitch({ value, onChange }: Binding, usual = false) {
  return {
    checked: typeof value === "boolean" ? value : usual,
    onChange: (checked: boolean) => onChange(checked === usual ? undefined : checked),
  };
}

const RUN_FACTS = ["id", "scheduled_at", "environment", "flow", "trigger"];

export function namesInScope({ graph, document }: EditorState, scope: string, owner?: GraphNode): string[] {
  const names = owner ? variablesOf(owner.spec) : [];
  for (const node of graph.nodes.values()) {
    if (node !== owner && lookUp(graph.nodes, scope, node.id)?.node === node) {
      names.push(...portsWithRole(node, "output").map((port) => `${node.id}.${port.id}`));
    }
    for (const { id } of portsWithRole(node, "variable")) {
      if (lookUp(graph.nodes, scope, id.split(".")[0] ?? id)?.node === node) names.push(id);
    }
  }
  const params = lookUp(graph.nodes, scope, "params") ? [] : Object.keys(mapping(document.params));
  const secrets = queryClient.getQueryData(secretsQuery.queryKey)?.items ?? [];
  return [
    ...new Set(names),
    ...params.map((name) => `params.${name}`),
    ...secrets.map(({ name }) => `secrets.${name}`),
    ...RUN_FACTS.map((name) => `run.${name}`),
  ];
}
