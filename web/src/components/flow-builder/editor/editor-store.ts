/** The state of one open flow: its document with history, the graph read from it, and the selection. */

import { produce } from "immer";
import { createContext, use } from "react";
import { createStore, type StoreApi, useStore } from "zustand";
import { formatJson, type Key, setIn } from "@/lib/json";
import { type Positions, placeNodes, storedPositions } from "../canvas/layout";
import { readGraph } from "../document/graph";
import { type Move, movesBetween } from "../document/moves";
import { movedPath, setPosition } from "../document/positions";
import type { Box, Catalogue, FlowDocument, Graph, ServerPorts } from "../document/types";
import { afterMoves, isAt, type Mistake, type PlacedMistake, placed, stillStanding } from "./mistakes";

const HISTORY_LIMIT = 200;
const SAME_EDIT_MILLISECONDS = 1500;

export interface Selection {
  nodes: string[];
  links: string[];
}

/** All that a file is written from. */
interface Version {
  document: FlowDocument;
  /** The text that the document was read from, which holds its comments, and what has moved since. */
  source: { text: string; moves: Move[] };
}

interface Snapshot extends Version {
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
  mistakes: PlacedMistake[];
  /** The version that the file holds; null if it holds none of the canvas's. */
  saved: Version | null;
  dirty: boolean;
  past: Snapshot[];
  future: Snapshot[];
  edit: (change: Change | ((draft: FlowDocument, state: EditorState) => void), options?: EditOptions) => void;
  replace: (document: FlowDocument, text: string) => void;
  setMistake: (place: Key[], mistake: Mistake | undefined) => void;
  autoLayout: () => void;
  undo: () => void;
  redo: () => void;
  select: (selection: Partial<Selection>) => void;
  markSaved: (version: Version | null) => void;
  learn: (knowledge: Partial<Pick<EditorState, "catalogue" | "ports">>) => void;
}

type Inputs = Snapshot & Pick<EditorState, "catalogue" | "ports" | "saved" | "mistakes">;

function isDirty({ document, source, saved, mistakes }: Inputs): boolean {
  if (mistakes.length > 0 || source.text !== saved?.source.text) return true;
  return document !== saved.document && formatJson(document) !== formatJson(saved.document);
}

function derive(inputs: Inputs) {
  const { document, source, laidOut, selection, catalogue, ports, saved } = inputs;
  const mistakes = stillStanding(inputs.mistakes, document);
  const graph = readGraph(document, catalogue, ports);
  const boxes = placeNodes(graph, new Map([...laidOut, ...storedPositions(document)]));
  const links = new Set(graph.links.map((link) => link.id));
  return {
    document,
    source,
    mistakes,
    catalogue,
    ports,
    saved,
    graph,
    boxes,
    laidOut: new Map([...boxes].map(([path, { x, y }]) => [path, { x, y }])),
    dirty: isDirty({ ...inputs, mistakes }),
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
  text = "",
) {
  const opened: Version = { document, source: { text, moves: [] } };
  const nothing: Selection = { nodes: [], links: [] };
  let last: { key?: string; at: number } = { at: 0 };

  return createStore<EditorState>((set, get) => {
    const snapshot = (): Snapshot => {
      const { document, source, laidOut, selection } = get();
      return { document, source, laidOut, selection };
    };
    const commit = (next: Partial<Inputs>, key?: string) => {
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
      ...derive({
        ...opened,
        laidOut: new Map(),
        selection: nothing,
        mistakes: [],
        catalogue,
        ports,
        saved: opened,
      }),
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
        const moves = movesBetween(state.document, next);
        const source = { ...state.source, moves: [...state.source.moves, ...moves] };
        const laidOut = new Map([...moved, ...state.laidOut]);
        commit(
          { document: next, source, selection, laidOut, mistakes: afterMoves(state.mistakes, moves) },
          key,
        );
      },

      replace(next, text) {
        commit({ document: next, source: { text, moves: [] }, mistakes: [], laidOut: new Map() });
      },

      setMistake(place, mistake) {
        const state = get();
        const mistakes = state.mistakes.filter((other) => !isAt(other, place));
        if (mistake) mistakes.push(placed(mistake, place, state.document));
        else if (mistakes.length === state.mistakes.length) return;
        set({ mistakes, dirty: isDirty({ ...state, mistakes }) });
      },

      // A flow with no positions is laid out on each opening, so laying out is forgetting them.
      autoLayout() {
        const next = produce(get().document, (draft) => setIn(draft, ["ui", "positions"], undefined));
        commit({ document: next, laidOut: new Map() });
      },

      undo: () => travel("past", "future"),
      redo: () => travel("future", "past"),
      select: (selection) => set({ selection: { ...nothing, ...selection } }),
      markSaved(version) {
        const saved = version && { document: version.document, source: version.source };
        set({ saved, dirty: isDirty({ ...get(), saved }) });
      },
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
