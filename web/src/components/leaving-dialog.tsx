/** The one question about unsaved work, for a link, Back, a typed address and signing out alike. */

import { useState } from "react";
import { useBlocker } from "react-router";
import { useUnsaved } from "@/lib/unsaved-work";
import { Button } from "./ui/button";
import { Dialog } from "./ui/dialog";

export function LeavingDialog() {
  const { work, leaving } = useUnsaved();
  const [savingName, setSavingName] = useState<string>();
  const blocker = useBlocker(
    ({ currentLocation, nextLocation }) =>
      useUnsaved.getState().work !== undefined &&
      currentLocation.pathname !== nextLocation.pathname &&
      !nextLocation.state?.changesKept,
  );
  const proceed = leaving ?? blocker.proceed;
  if (!proceed) return null;

  const answer = (leaves: boolean) => {
    useUnsaved.setState({ leaving: undefined });
    setSavingName(undefined);
    if (leaves) proceed();
    else blocker.reset?.();
  };
  const save = async () => {
    setSavingName(work?.name);
    answer((await work?.save()) ?? true);
  };
  return (
    <Dialog
      title="Save before leaving?"
      description={`${savingName ?? work?.name} has changes that are not saved.`}
      onClose={() => answer(false)}
      moreActions={<Button onClick={() => answer(true)}>Discard changes</Button>}
      action={{ label: "Save and leave", busy: savingName !== undefined, run: save }}
    />
  );
}
