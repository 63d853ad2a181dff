/** How an open flow stands to its file. All reading and writing of the file happens here, one request at a time. */

import { replaceEqualDeep } from "@tanstack/react-query";
import { createContext, use } from "react";
import { createStore, type StoreApi, useStore } from "zustand";
import { api, hasStatus, type Schemas } from "@/api/client";
import { formatJson, isJson, mapping } from "@/lib/json";
import type { Catalogue } from "../document/types";
import { createEditor, type EditorStore } from "../editor/editor-store";

export type Flow = Schemas["FlowDetails"];

const FLOWS_KEPT = 10;

export interface FileState {
  editor: EditorStore;
  /** The file as the server last told of it. */
  flow: Flow;
  deleted: boolean;
  /** The version of the file that the page last read or wrote. */
  own: Pick<Flow, "etag" | "text">;
  /** While the flow is edited as text, this counts and the canvas does not. */
  typed: string | null;
  /** The page holds work that the file does not. */
  unsaved: boolean;
  saving: boolean;
  type: (text: string) => void;
  showText: () => Promise<void>;
  showCanvas: () => Promise<void>;
  /** Ask for the file again, and follow it unless there is unsaved work. Gives whether the page changed. */
  look: () => Promise<boolean>;
  /** Give up the page's version for the file's. */
  reload: () => void;
  /** `overwrite` takes the file as it was last seen, and never a still newer one. */
  save: (overwrite?: boolean) => Promise<Flow>;
  /** The page's version as the text of a file. */
  text: () => Promise<string>;
}

export type FlowFile = StoreApi<FileState>;

/** Its one node stands for its function, whose calls are known only as it runs. */
export function isDurable({ source, document }: Flow): boolean {
  return source === "python" && "__durable__" in mapping(document?.nodes);
}

/** What has become of the file behind the page's back, if anything has. */
export function fateOf({ flow, deleted, own }: FileState): "deleted" | "broken" | "changed" | undefined {
  if (deleted) return "deleted";
  if (flow.etag === own.etag) return undefined;
  return flow.document ? "changed" : "broken";
}

function createFile(opened: Flow, catalogue: Catalogue, canEdit: boolean): FlowFile {
  const editor = createEditor(
    opened.document ?? {},
    catalogue,
    opened.ports,
    opened.read_only || !canEdit,
    opened.text,
  );
  /** The text that the canvas stands for, while the flow is edited as text. */
  let drawn: string | undefined;
  let turn: Promise<unknown> = Promise.resolve();
  const inTurn = <T>(request: () => Promise<T>): Promise<T> => {
    const done = turn.then(request);
    turn = done.catch(() => undefined);
    return done;
  };

  const file = createStore<FileState>((set, get) => {
    const address = () => ({
      path: { name: get().flow.name },
      query: { file: get().flow.file ?? undefined },
    });

    const adopt = (flow: Flow) => {
      const { typed, flow: before } = get();
      const staysText =
        !flow.document ||
        isDurable(flow) ||
        (typed !== null && (before.document !== null || drawn === typed));
      if (flow.document) editor.getState().replace(flow.document, flow.text);
      editor.getState().markSaved(flow.document && editor.getState());
      drawn = flow.document ? flow.text : undefined;
      set({ flow, own: flow, typed: staysText ? flow.text : null });
    };

    const text = async () => {
      const { typed, unsaved, own, flow } = get();
      if (typed !== null || !unsaved) return typed ?? own.text;
      const { document, source } = editor.getState();
      const to = flow.source === "json" || isJson(own.text) ? "json" : "yaml";
      return (await api("post", "/flows/text", { body: { document, ...source, to } })).text;
    };

    const look = async () => {
      const found = await api("get", "/flows/{name}/details", address()).catch((error) =>
        hasStatus(error, 404) ? null : Promise.reject(error),
      );
      const { flow, own, unsaved } = get();
      set({ deleted: !found });
      if (!found) return false;
      // A Python flow also changes with the modules that it imports.
      const isOther =
        found.etag !== own.etag ||
        (found.read_only && formatJson(found.document) !== formatJson(flow.document));
      if (isOther && !unsaved) adopt(found);
      else set({ flow: replaceEqualDeep(flow, found) });
      return isOther && !unsaved;
    };

    const save = async (overwrite: boolean) => {
      const { own, flow, deleted, typed } = get();
      const version = editor.getState();
      const headers: Record<string, string> =
        overwrite && deleted ? { "If-None-Match": "*" } : { "If-Match": (overwrite ? flow : own).etag };
      const saved = await api("put", "/flows/{name}", { ...address(), yaml: await text(), headers }).catch(
        async (error) => {
          if (hasStatus(error, 412)) await look();
          throw error;
        },
      );
      if (typed !== null && typed === get().typed) adopt(saved);
      else editor.getState().markSaved(typed === null ? version : null);
      set({ flow: saved, own: saved, deleted: false });
      return saved;
    };

    let saves = 0;
    return {
      editor,
      flow: opened,
      deleted: false,
      own: opened,
      typed: opened.document && !isDurable(opened) ? null : opened.text,
      unsaved: false,
      saving: false,
      text,
      // An editor gives its lines one kind of ending.
      type: (typed) =>
        set({ typed: get().own.text.includes("\r\n") ? typed.replaceAll("\n", "\r\n") : typed }),
      showText: () =>
        inTurn(async () => {
          drawn = await text();
          set({ typed: drawn });
        }),
      showCanvas: () =>
        inTurn(async () => {
          const { typed, own } = get();
          if (typed !== null && typed !== drawn) {
            const { document } = await api("post", "/flows/import", { body: { text: typed } });
            if (get().typed !== typed) return;
            editor.getState().replace(document, typed);
            if (typed === own.text) editor.getState().markSaved(editor.getState());
          }
          set({ typed: null });
        }),
      look: () => inTurn(look),
      reload: () => adopt(get().flow),
      save(overwrite = false) {
        set({ saving: ++saves > 0 });
        return inTurn(() => save(overwrite)).finally(() => set({ saving: --saves > 0 }));
      },
    };
  });

  const noteUnsaved = () => {
    const { typed, own, unsaved } = file.getState();
    const now = typed === null ? editor.getState().dirty : typed !== own.text;
    if (now !== unsaved) file.setState({ unsaved: now });
  };
  editor.subscribe(noteUnsaved);
  file.subscribe(noteUnsaved);
  return file;
}

let kept: FlowFile[] = [];

/** A flow that was open earlier comes back with its history, so Undo outlives a visit to a run. */
export function openFile(flow: Flow, catalogue: Catalogue, canEdit: boolean): FlowFile {
  const isSame = (other: Flow) => other.file === flow.file && other.name === flow.name;
  const earlier = kept.find((file) => isSame(file.getState().flow));
  const file = earlier ?? createFile(flow, catalogue, canEdit);
  if (earlier) {
    file.setState({ flow, deleted: false });
    const { unsaved, own, reload } = file.getState();
    if (unsaved || flow.read_only || own.etag !== flow.etag) reload();
  }
  kept = [file, ...kept.filter((other) => other !== file)].slice(0, FLOWS_KEPT);
  return file;
}

export const FileContext = createContext<FlowFile | null>(null);

export function useFlowFile(): FlowFile {
  const file = use(FileContext);
  if (!file) throw new Error("This component belongs inside a FileContext.");
  return file;
}

export function useFile<T>(selector: (state: FileState) => T): T {
  return useStore(useFlowFile(), selector);
}
