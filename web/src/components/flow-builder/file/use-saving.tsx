/** Keep an open flow and its file in step: follow the file, save, and settle a conflict between the two. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { useEffect, useId, useState } from "react";
import { toast } from "sonner";
import { hasStatus } from "@/api/client";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Notice } from "@/components/ui/feedback";
import { flowPage } from "@/lib/routes";
import { useUnsavedWork } from "@/lib/unsaved-work";
import type { PlacedMistake } from "../editor/mistakes";
import { type Flow, fateOf, useFile, useFlowFile } from "./flow-file";

const LOOK_EVERY_MILLISECONDS = 4000;
const FATES = {
  changed: { title: "The file has changed", what: "was changed somewhere else" },
  broken: { title: "The file has changed", what: "was changed somewhere else, and can no longer be read" },
  deleted: { title: "The file is gone", what: "was deleted" },
};

function useFollowing(): void {
  const { look, flow } = useFile((state) => state);
  const { refetch } = useQuery({
    queryKey: ["file", useId()],
    queryFn: look,
    initialData: false,
    refetchOnMount: false,
    refetchInterval: LOOK_EVERY_MILLISECONDS,
    gcTime: 0,
  });
  // The query refetches for a tab that was hidden, but not for a window that stood beside a text editor.
  useEffect(() => {
    const onFocus = () => void refetch();
    addEventListener("focus", onFocus);
    return () => removeEventListener("focus", onFocus);
  }, [refetch]);

  // The router is not told of a new name, since it would start the page anew.
  const [named, setNamed] = useState(flow.name);
  useEffect(() => {
    if (flow.name !== named) history.replaceState(history.state, "", `#${flowPage(flow.name)}`);
    setNamed(flow.name);
  }, [flow.name, named]);
}

export function useSaving(showMistake: (mistake: PlacedMistake) => void) {
  const file = useFlowFile();
  const { flow, unsaved, editor, reload, look } = useFile((state) => state);
  const fate = useFile(fateOf);
  const [isChoosing, setChoosing] = useState(false);
  useFollowing();

  const saving = useMutation({ mutationFn: file.getState().save, meta: { showsError: true } });

  /** Whether every field holds a value. If one does not, the user is taken to it. */
  const isComplete = (refusal: string): boolean => {
    const [mistake] = editor.getState().mistakes;
    if (!mistake) return true;
    showMistake(mistake);
    toast.error(refusal, { id: "mistake", description: `Correct “${mistake.label}” first.` });
    return false;
  };

  /** Gives the flow as it is now stored, or nothing if it could not be saved, which the user is told. */
  const save = async (overwrite = false): Promise<Flow | undefined> => {
    if (editor.getState().readOnly) return file.getState().flow;
    if (!isComplete("Not saved")) return undefined;
    try {
      const saved = await saving.mutateAsync(overwrite);
      setChoosing(false);
      return saved;
    } catch (error) {
      const isConflict = hasStatus(error, 412) && fateOf(file.getState()) !== undefined;
      setChoosing(isConflict);
      if (hasStatus(error, 412) && !file.getState().unsaved) {
        saving.reset();
        if (!isConflict) toast("The file had changed, and the page now shows it.");
      } else if (isConflict) saving.reset();
      return undefined;
    }
  };

  /** As `save`, for running: what runs is what the page shows. */
  const settle = async (): Promise<Flow | undefined> => {
    if (file.getState().unsaved) return save();
    const hasChanged = await look().catch((error: Error) => error);
    const isGone = fateOf(file.getState()) !== undefined;
    if (hasChanged) {
      const cause =
        hasChanged === true ? "The file had changed. Look it over, and try again." : hasChanged.message;
      toast.error("Not started", { id: "stale", description: cause });
    } else if (isGone) setChoosing(true);
    return hasChanged || isGone ? undefined : file.getState().flow;
  };
  useUnsavedWork(unsaved, { name: flow.name, save: async () => Boolean(await save()) });

  const canWrite = !editor.getState().readOnly;
  const story = fate && `${flow.file} ${FATES[fate].what}. What you see here is not saved.`;
  const notice = fate && (
    <Notice
      tone="warning"
      actions={
        canWrite && (
          <Button small onClick={() => setChoosing(true)}>
            {fate === "deleted" ? "Write it again" : "Choose which to keep"}
          </Button>
        )
      }
    >
      {story}
    </Notice>
  );

  const takeTheirs = () => {
    setChoosing(false);
    reload();
  };
  let dialog = null;
  if (saving.error) {
    dialog = (
      <Dialog
        title="Not saved"
        description="Your changes are still here."
        error={saving.error}
        onClose={saving.reset}
      />
    );
  } else if (isChoosing && fate) {
    const label = fate === "deleted" ? "Write the file again" : "Overwrite the file";
    dialog = (
      <Dialog
        title={FATES[fate].title}
        description={story}
        onClose={() => setChoosing(false)}
        moreActions={fate !== "deleted" && <Button onClick={takeTheirs}>Discard mine and reload</Button>}
        action={
          canWrite ? { label, variant: "danger", busy: saving.isPending, run: () => save(true) } : undefined
        }
      />
    );
  }
  return { save: () => save(), settle, isComplete, notice, dialog };
}
