/** The flow's file as text, in place of the canvas. A file that cannot be drawn opens so. */

import { CodeEditor } from "@/components/ui/code-editor";
import { Notice } from "@/components/ui/feedback";
import { useEditor } from "../editor/editor-store";
import { useFile } from "./flow-file";

export function FileText({ line }: { line?: { number: number } }) {
  const { flow, typed, type } = useFile((state) => state);
  const readOnly = useEditor((state) => state.readOnly);
  return (
    <>
      {!flow.document && (
        <Notice tone="error">
          This file cannot be drawn until it is mended{flow.read_only && ` in ${flow.file}`}.
        </Notice>
      )}
      <CodeEditor
        label="Flow text"
        shape="full"
        language={flow.source === "flowgram" ? "json" : flow.source}
        value={typed ?? ""}
        line={line}
        onChange={readOnly ? undefined : type}
      />
    </>
  );
}
