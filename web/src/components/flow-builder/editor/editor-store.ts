/** The state of one open flow: its document with history, the graph read from it, and the selection. */

import { produce } from "immer";
import { createContext, use } from "react";
import { createStore, type StoreApi, useStore } from "zustand";
import { formatJson, setIn } from "@/lib/json";
import { type Positions, placeNodes, storedPositions } from "../canvas/layout";
import { movedPath, setPosition } from "../document/edits";
import { readGraph } from "../document/graph";
import type { Box, Catalogue, FlowDocument, Graph, ServerPorts } from "../document/types";

const HISTORY_LIMIT = 200;
const SAME_EDIT_MILLISECONDS = 1500;

export interface Selection {
  nodes: string[];
  links: string[];
}

interface Snapshot {
  document: FlowDocument;
  /** Where the nodes with no position in the document stand, so that an edit does not shuffle them. */
  laidOut: Positions;
  selection: Selection;
}

interface EditOptions {
  /** Edits in quick succession with the same key are undone together. */
  key?: string;
  /** Write down where every node stands, since the layout on the next opening would be another. */
  pin?: boolean;
}

/** It may give the paths to select afterwards. One path that replaces one selected path is taken as a rename. */
type Change = (draft: FlowDocument, state: EditorState) => string[] | undefined;

export interface EditorState extends Snapshot {
  catalogue: Catalogue;
  ports: ServerPorts;
  graph: Graph;
  boxes: Map<string, Box>;
  readOnly: boolean;
  saved: FlowDocument;
  dirty: boolean;
  past: Snapshot[];
  future: Snapshot[];
  edit: (change: Change | ((draft: FlowDocument, state: EditorState) => void), options?: EditOptions) => void;
  replace: (document: FlowDocument) => void;
  autoLayout: () => void;
  undo: () => void;
  redo: () => void;
  select: (selection: Partial<Selection>) => void;
  markSaved: (document: FlowDocument) => void;
  learn: (knowledge: Partial<Pick<EditorState, "catalogue" | "ports">>) => void;
}

type Inputs = Snapshot & Pick<EditorState, "catalogue" | "ports" | "saved">;

function derive({ document, laidOut, selection, catalogue, ports, saved }: Inputs) {
  const graph = readGraph(document, catalogue, ports);
  const boxes = placeNodes(graph, new Map([...laidOut, ...storedPositions(document)]));
  const links = new Set(graph.links.map((link) => link.id));
  return {
    document,
    catalogue,
    ports,
    saved,
    graph,
    boxes,
    laidOut: new Map([...boxes].map(([path, { x, y }]) => [path, { x, y }])),
    dirty: document !== saved && formatJson(document) !== formatJson(saved),
    selection: {
      nodes: selection.nodes.filter((path) => graph.nodes.has(path)),
      links: selection.links.filter((id) => links.has(id)),
    },
  };
}

export type EditorStore = StoreApi<EditorState>;

export function createEditor(
  document: FlowDocument,
  catalogue: Catalogue,
  ports: ServerPorts,
  readOnly: boolean,
) {
  const nothing: Selection = { nodes: [], links: [] };
  let last: { key?: string; at: number } = { at: 0 };

  return createStore<EditorState>((set, get) => {
    const snapshot = (): Snapshot => {
      const { document, laidOut, selection } = get();
      return { document, laidOut, selection };
    };
    const commit = (next: Partial<Snapshot>, key?: string) => {
      const continues =
        key !== undefined && key === last.key && Date.now() - last.at < SAME_EDIT_MILLISECONDS;
      last = { key, at: Date.now() };
      const past = continues ? get().past : [...get().past.slice(1 - HISTORY_LIMIT), snapshot()];
      set({ ...derive({ ...get(), ...next }), past, future: [] });
    };
    const travel = (from: "past" | "future", to: "past" | "future") => {
      const state = get();
      const target = state[from].at(-1);
      if (!target) return;
      last = { at: 0 };
      set({
        ...derive({ ...state, ...target }),
        [from]: state[from].slice(0, -1),
        [to]: [...state[to], snapshot()],
      });
    };

    return {
      ...derive({ document, laidOut: new Map(), selection: nothing, catalogue, ports, saved: document }),
      readOnly,
      past: [],
      future: [],

      edit(change, { key, pin } = {}) {
        const state = get();
        if (readOnly) return;
        const outcome: { paths?: string[] } = {};
        const next = produce(state.document, (draft) => {
          const stored = storedPositions(state.document);
          if (pin)
            for (const [path, box] of state.boxes) if (!stored.has(path)) setPosition(draft, path, box);
          outcome.paths = change(draft, state) ?? undefined;
        });
        if (next === state.document) return;
        const [from, to] = [state.selection.nodes[0], outcome.paths?.[0]];
        const moved =
          from && to ? [...state.laidOut].map(([path, at]) => [movedPath(path, from, to), at] as const) : [];
        const selection = outcome.paths ? { nodes: outcome.paths, links: [] } : state.selection;
        commit({ document: next, selection, laidOut: new Map([...moved, ...state.laidOut]) }, key);
      },

      replace: (next) => commit({ document: next, laidOut: new Map(), selection: nothing }),

      // A flow with no positions is laid out on each opening, so laying out is forgetting them.
      autoLayout() {
        const next = produce(get().document, (draft) => setIn(draft, ["ui", "positions"], undefined));
        commit({ document: next, laidOut: new Map() });
      },

      undo: () => travel("past", "future"),
      redo: () => travel("future", "past"),
      select: (selection) => set({ selection: { ...nothing, ...selection } }),
      markSaved: (saved) => set(derive({ ...get(), saved })),
      learn(knowledge) {
        const [now, next] = [get(), { ...get(), ...knowledge }];
        if (next.catalogue !== now.catalogue || next.ports !== now.ports) set(derive(next));
      },
    };
  });
}

export const EditorContext = createContext<EditorStore | null>(null);

export function useEditorStore(): EditorStore {
  const store = use(EditorContext);
  if (!store) throw new Error("This component belongs inside an EditorContext.");
  return store;
}

export function useEditor<T>(selector: (state: EditorState) => T): T {
  return useStore(useEditorStore(), selector);
}
