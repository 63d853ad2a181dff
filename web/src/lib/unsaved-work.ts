/** The work that leaving this page would lose. The shell asks about it, whichever way the user leaves. */

import { useEffect, useEffectEvent } from "react";
import { create } from "zustand";

interface Work {
  name: string;
  /** Whether it is now saved. */
  save: () => Promise<boolean>;
}

interface Unsaved {
  work?: Work;
  /** What the user wants to do, once the question is answered. */
  leaving?: () => void;
}

export const useUnsaved = create<Unsaved>(() => ({}));

addEventListener("beforeunload", (event) => useUnsaved.getState().work && event.preventDefault());

export function useUnsavedWork(isUnsaved: boolean, work: Work): void {
  const save = useEffectEvent(work.save);
  useEffect(() => {
    if (!isUnsaved) return;
    useUnsaved.setState({ work: { name: work.name, save } });
    return () => useUnsaved.setState({ work: undefined });
  }, [isUnsaved, work.name]);
}

/** Do something that ends this page, after asking about its unsaved work. */
export function leave(leaving: () => void): void {
  if (useUnsaved.getState().work) useUnsaved.setState({ leaving });
  else leaving();
}

/** Load the app anew, so that nothing of what this tab held is left. */
export function startAfresh(route?: string): void {
  useUnsaved.setState({ work: undefined });
  if (route) history.replaceState(null, "", `#${route}`);
  location.reload();
}
