/** Save an open flow, settle a conflict with its file, and ask before unsaved work is left behind. */

import { useMutation } from "@tanstack/react-query";
import { useNavigate } from "react-router";
import { toast } from "sonner";
import { api, hasStatus, type Schemas } from "@/api/client";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { flowPage } from "@/lib/routes";
import { useUnsavedWork } from "@/lib/unsaved-work";
import { useEditor, useEditorStore } from "../editor/editor-store";

type Flow = Schemas["FlowDetails"];

export function useSaving(flow: Flow, onSaved: (flow: Flow) => void, onReload: () => void) {
  const store = useEditorStore();
  const dirty = useEditor((state) => state.dirty);
  const navigate = useNavigate();
  const path = { name: flow.name };

  const saving = useMutation({
    async mutationFn({ overwrite }: { overwrite: boolean }) {
      const { document } = store.getState();
      const headers: Record<string, string> = overwrite ? {} : { "If-Match": flow.etag };
      const saved = await api("put", "/flows/{name}", { path, body: document, headers });
      store.getState().markSaved(document);
      onSaved(saved);
      return saved;
    },
    meta: { showsError: true },
  });

  /** Gives the flow as it is now stored, or nothing if it could not be saved. */
  const save = async (overwrite = false, leaving = false): Promise<Flow | undefined> => {
    if (store.getState().readOnly) return flow;
    if (saving.isPending) return undefined;
    const mistake = document.querySelector<HTMLElement>(".builder [aria-invalid=true]");
    if (mistake) {
      mistake.focus();
      toast.error("Not saved", { description: `Correct “${mistake.ariaLabel}” first.` });
      return undefined;
    }
    const saved = await saving.mutateAsync({ overwrite }).catch(() => undefined);
    if (saved && saved.name !== flow.name && !leaving) {
      void navigate(flowPage(saved.name), { replace: true, state: { changesKept: true } });
    }
    return saved;
  };

  useUnsavedWork(dirty, { name: flow.name, save: async () => Boolean(await save(false, true)) });

  let dialog = null;
  if (hasStatus(saving.error, 412)) {
    dialog = (
      <Dialog
        title="The file has changed"
        description={`${flow.file} was changed somewhere else after you opened it. Your changes are not saved yet.`}
        onClose={saving.reset}
        moreActions={<Button onClick={onReload}>Discard mine and reload</Button>}
        action={{ label: "Overwrite the file", variant: "danger", run: () => save(true) }}
      />
    );
  } else if (saving.error) {
    dialog = (
      <Dialog
        title="Not saved"
        description="Your changes are still here."
        error={saving.error}
        onClose={saving.reset}
      />
    );
  }
  return { save: () => save(), isSaving: saving.isPending, dialog };
}
