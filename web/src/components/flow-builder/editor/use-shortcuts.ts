/** The designer's keyboard shortcuts, and copy and paste through the system's clipboard. */

import { useEffect, useEffectEvent } from "react";
import { formatJson, isMapping, parseJson } from "@/lib/json";
import { copyNodes, pasteNodes, severedBy } from "../document/clipboard";
import { outermost, remove } from "../document/edits";
import type { FlowDocument } from "../document/types";
import { type EditorStore, useEditorStore } from "./editor-store";

export function deleteSelection(store: EditorStore): void {
  store.getState().edit((draft, { graph, selection }) => {
    remove(
      draft,
      graph,
      selection.nodes,
      graph.links.filter((link) => selection.links.includes(link.id)),
    );
  });
}

function paste(store: EditorStore, copied: FlowDocument, steps: number): void {
  store.getState().edit(
    (draft, { graph, catalogue, selection }) => {
      const scope = outermost(graph, selection.nodes)[0]?.scope ?? "";
      return pasteNodes(draft, graph, catalogue, copied, scope, { x: 40 * steps, y: 80 * steps });
    },
    { pin: true },
  );
}

function copySelection(store: EditorStore): FlowDocument {
  const { graph, selection, boxes } = store.getState();
  return copyNodes(graph, selection.nodes, boxes);
}

export function duplicateSelection(store: EditorStore): void {
  if (store.getState().selection.nodes.length > 0) paste(store, copySelection(store), 1);
}

function copiedFlow(text: string): FlowDocument | undefined {
  try {
    const copied = parseJson(text);
    return isMapping(copied) && isMapping(copied.nodes) ? copied : undefined;
  } catch {
    return undefined; // The clipboard holds something else.
  }
}

const isCovered = () => document.querySelector("[role=dialog], [role=menu], .sign-in") !== null;
const isTyping = () =>
  document.activeElement?.closest("input:not([type=checkbox]), textarea, select, .cm-editor") ??
  !document.querySelector(".canvas");

export function useShortcuts({ save, run }: { save: () => void; run: () => void }): void {
  const store = useEditorStore();

  const onKey = useEffectEvent((event: KeyboardEvent) => {
    const { undo, redo, select, graph } = store.getState();
    const anywhere: Record<string, () => void> = { "mod+s": save, "mod+enter": run };
    const onCanvas: Record<string, () => void> = {
      "mod+z": undo,
      "mod+shift+z": redo,
      "mod+y": redo,
      "mod+a": () => select({ nodes: [...graph.nodes.keys()] }),
      "mod+d": () => duplicateSelection(store),
      delete: () => deleteSelection(store),
      backspace: () => deleteSelection(store),
      escape: () => select({}),
      "/": () => document.querySelector<HTMLElement>(".library input")?.focus(),
    };
    const modified = event.ctrlKey || event.metaKey;
    const chord = `${modified ? "mod+" : ""}${modified && event.shiftKey ? "shift+" : ""}${event.key?.toLowerCase()}`;
    const action = anywhere[chord] ?? (isTyping() || event.defaultPrevented ? undefined : onCanvas[chord]);
    if (!action || isCovered()) return;
    event.preventDefault();
    action();
  });

  useEffect(() => {
    let pastes = 0;
    const onCopy = (event: ClipboardEvent) => {
      const textIsSelected = getSelection()?.isCollapsed === false;
      if (isCovered() || isTyping() || textIsSelected || store.getState().selection.nodes.length === 0)
        return;
      event.preventDefault();
      const [copied, before] = [copySelection(store), store.getState()];
      const isCut = event.type === "cut";
      if (isCut) deleteSelection(store);
      const severed = isCut && severedBy(before.document, store.getState().document, before.graph);
      event.clipboardData?.setData("text/plain", formatJson({ ...copied, ...severed }, 2));
      pastes = isCut ? -1 : 0;
    };
    const onPaste = (event: ClipboardEvent) => {
      const copied =
        isCovered() || isTyping() ? undefined : copiedFlow(event.clipboardData?.getData("text/plain") ?? "");
      if (!copied) return;
      event.preventDefault();
      pastes += 1;
      paste(store, copied, pastes);
    };
    const listening = new AbortController();
    const { signal } = listening;
    document.addEventListener("keydown", (event) => onKey(event), { signal });
    document.addEventListener("copy", onCopy, { signal });
    document.addEventListener("cut", onCopy, { signal });
    document.addEventListener("paste", onPaste, { signal });
    return () => listening.abort();
  }, [store]);
}
