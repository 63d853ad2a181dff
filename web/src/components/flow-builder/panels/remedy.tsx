/** The button that mends a problem, for those that one step can mend. */

import { useState } from "react";
import { SecretDialog } from "@/components/secret-dialog";
import { Button } from "@/components/ui/button";
import { getIn, setIn, text } from "@/lib/json";
import { reference } from "../document/references";
import type { Problem } from "../document/types";
import { useEditor } from "../editor/editor-store";
import { useFile } from "../file/flow-file";

export function Remedy({ problem: { code, node, port, place } }: { problem: Problem }) {
  const { graph, document, readOnly, edit, setMistake } = useEditor((state) => state);
  const { look, typed } = useFile((state) => state);
  const [isStoring, setStoring] = useState(false);
  if (readOnly) return null;
  if (place)
    return (
      <Button small onClick={() => setMistake(place, undefined)}>
        Discard what was typed
      </Button>
    );

  const keys = [...(graph.nodes.get(node ?? "")?.keys ?? []), "config", ...(port ?? "").split(".")];
  const written = code === "written-credential" && typed === null ? text(getIn(document, keys)) : "";
  if (code !== "missing-secret" && !written) return null;
  const stored = (name: string) =>
    written ? edit((draft) => setIn(draft, keys, reference(`secrets.${name}`))) : void look();
  return (
    <>
      <Button small onClick={() => setStoring(true)}>
        {written ? "Store as a secret" : "Store the secret"}
      </Button>
      {isStoring && (
        <SecretDialog
          suggested={{
            name: written ? `${node}_${port}`.toUpperCase().replace(/\W+/g, "_") : (port ?? ""),
            value: written,
          }}
          onSaved={stored}
          onClose={() => setStoring(false)}
        />
      )}
    </>
  );
}
