/** Make a connection, and say so if it takes the place of a value. */

import { toast } from "sonner";
import { text } from "@/lib/json";
import { connect } from "../document/edits";
import type { Connection } from "../document/types";
import type { EditorStore } from "./editor-store";

export function join(store: EditorStore, connection: Connection): void {
  store.getState().edit((draft, { graph }) => {
    const replaced = text(connect(draft, graph, connection));
    if (!replaced) return;
    const description = `The input held ${replaced.slice(0, 80)}. Undo brings that back.`;
    toast("The connection replaces a value", { id: "replaced", description });
  });
}
