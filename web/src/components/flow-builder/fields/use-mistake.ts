/** Hold what was typed and is no value yet: with the open flow for one of its fields, and otherwise here. */

import { use, useState, useSyncExternalStore } from "react";
import type { Key } from "@/lib/json";
import { EditorContext } from "../editor/editor-store";
import { isAt, type Mistake } from "../editor/mistakes";

const never = () => () => {};

export function useMistake(place: Key[] | undefined): [Mistake | undefined, (mistake?: Mistake) => void] {
  const editor = use(EditorContext);
  const [local, setLocal] = useState<Mistake>();
  const kept = useSyncExternalStore(
    editor?.subscribe ?? never,
    () => place && editor?.getState().mistakes.find((mistake) => isAt(mistake, place)),
  );
  return editor && place
    ? [kept, (mistake) => editor.getState().setMistake(place, mistake)]
    : [local, setLocal];
}
