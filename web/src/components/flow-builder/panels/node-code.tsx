/** The Code tab of the node panel. */

import { Maximize2 } from "lucide-react";
import { useState } from "react";
import { IconButton } from "@/components/ui/button";
import { CodeEditor, type Language } from "@/components/ui/code-editor";
import { Dialog } from "@/components/ui/dialog";
import { Notice } from "@/components/ui/feedback";
import { Field, Select } from "@/components/ui/form";
import { Prose } from "@/components/ui/prose";
import { mapping, text } from "@/lib/json";
import { setSetting } from "../document/edits";
import { STARTER_CODE } from "../document/node-definitions";
import type { ConfigField, GraphNode } from "../document/types";
import { useEditor } from "../editor/editor-store";
import { JsonInput } from "../fields/inputs";
import { useSettings } from "./use-settings";

function languageOf(node: GraphNode, field: ConfigField): Language {
  if (field.name === "query" || field.name === "sql") return "sql";
  if (field.name !== "code") return "text";
  return mapping(node.spec.config).language === "javascript" ? "javascript" : "python";
}

function CodeField({ node, field }: { node: GraphNode; field: ConfigField }) {
  const { value, onChange, place } = useSettings(node)("config", field.name);
  const readOnly = useEditor((state) => state.readOnly);
  const edit = useEditor((state) => state.edit);
  const [enlarged, setEnlarged] = useState(false);
  const language = languageOf(node, field);
  const switchLanguage = (next: string) =>
    edit((draft) => {
      setSetting(draft, node, ["config", "language"], next);
      if (value === STARTER_CODE[language]) setSetting(draft, node, ["config", "code"], STARTER_CODE[next]);
    });
  if (Array.isArray(value)) {
    return (
      <div className="lead">
        <Field label={field.label} help={field.description}>
          <JsonInput label={field.label} value={value} onChange={onChange} place={place} />
        </Field>
      </div>
    );
  }
  const editor = (
    <CodeEditor
      label={field.label}
      shape="full"
      language={language}
      value={text(value)}
      onChange={readOnly ? undefined : (code) => onChange(code || undefined)}
    />
  );
  return (
    <div className="code-field">
      <div className="code-bar">
        {node.type === "task" ? (
          <fieldset disabled={readOnly}>
            <Select
              label="Language"
              value={language}
              options={[
                ["python", "Python"],
                ["javascript", "JavaScript"],
              ]}
              onChange={switchLanguage}
            />
          </fieldset>
        ) : (
          <span className="field-label">{field.label}</span>
        )}
        <IconButton icon={Maximize2} label="Enlarge the editor" onClick={() => setEnlarged(true)} />
      </div>
      {editor}
      <p className="help">
        {node.type === "task" && (
          <Prose>
            {language === "python"
              ? 'What is connected arrives as `inputs["input"]`. '
              : "What is connected arrives as `inputs.input`. "}
          </Prose>
        )}
        <Prose>{field.description}</Prose> Escape, then Tab, leaves the editor.
      </p>
      {enlarged && (
        <Dialog wide title={node.path} description={field.description} onClose={() => setEnlarged(false)}>
          <div className="framed">{editor}</div>
        </Dialog>
      )}
    </div>
  );
}

export function NodeCode({ node, fields }: { node: GraphNode; fields: ConfigField[] }) {
  const importPath = text(mapping(node.spec.config).import_path);
  return (
    <div className="code-tab">
      {importPath && (
        <Notice tone="info">
          This task calls {importPath}. Clear the import path to run code written here.
        </Notice>
      )}
      {fields.map((field) => (
        <CodeField key={field.name} node={node} field={field} />
      ))}
    </div>
  );
}
