/** Dialogs that move a flow in and out as a file: import, export, and a new flow under a name. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { Download } from "lucide-react";
import { useState } from "react";
import { useNavigate } from "react-router";
import { api, apiFile, hasStatus, type Schemas } from "@/api/client";
import { flowsQuery, queryClient } from "@/api/queries";
import { useRole } from "@/api/session";
import { CodeEditor } from "@/components/ui/code-editor";
import { Dialog } from "@/components/ui/dialog";
import { Loaded, Notice } from "@/components/ui/feedback";
import { CopyButton, Select, TextField } from "@/components/ui/form";
import { download } from "@/lib/download";
import { flowPage } from "@/lib/routes";
import type { FlowDocument, Problem } from "../document/types";
import { ProblemText } from "../panels/validation-panel";
import { type FileState, useFile } from "./flow-file";

interface ImportDialogProps {
  description: string;
  onImported: (imported: Schemas["Imported"]) => void;
  onClose: () => void;
}

export function ImportDialog({ description, onImported, onClose }: ImportDialogProps) {
  const [source, setSource] = useState<{ text: string; filename?: string }>({ text: "" });
  const read = useMutation({
    mutationFn: () => api("post", "/flows/import", { body: source }),
    meta: { showsError: true },
    onSuccess: onImported,
  });
  return (
    <Dialog
      wide
      title="Import a flow"
      description={description}
      onClose={onClose}
      error={read.error}
      action={{
        label: "Import",
        run: read.mutate,
        busy: read.isPending,
        disabledBecause: source.text.trim() === "" && "Choose a file, or paste its text.",
      }}
    >
      <input
        type="file"
        aria-label="Flow file"
        accept=".yaml,.yml,.json"
        onChange={async ({ target }) => {
          const file = target.files?.[0];
          if (file) setSource({ text: await file.text(), filename: file.name });
        }}
      />
      <div className="framed">
        <CodeEditor
          label="Flow text"
          shape="full"
          language="yaml"
          placeholder="Or paste YAML, JSON or a FlowGram document here"
          value={source.text}
          onChange={(typed) => setSource({ text: typed })}
        />
      </div>
    </Dialog>
  );
}

const FORMATS = { yaml: "YAML", json: "JSON", python: "Python" };
type Format = keyof typeof FORMATS;

/** The page's version of the flow, whether it is on the canvas or being edited as text. */
async function draftOf({ flow, typed, editor }: FileState) {
  const { document, source } = editor.getState();
  if (flow.read_only) return { document, text: "" };
  if (typed === null) return { document, ...source };
  return { document: (await api("post", "/flows/import", { body: { text: typed } })).document, text: typed };
}

export function ExportDialog({ onClose }: { onClose: () => void }) {
  const file = useFile((state) => state);
  const { name } = file.flow;
  const canEdit = useRole("editor");
  const [to, setTo] = useState<Format>("yaml");
  const filename = to === "python" ? `${name.replace(/\W/g, "_")}_flow.py` : `${name}.${to}`;
  const exported = useQuery({
    queryKey: ["export", name, to],
    queryFn: async () =>
      canEdit
        ? await api("post", "/flows/export", { body: { ...(await draftOf(file)), to, flow: name } })
        : {
            text: await (await apiFile("/flows/{name}/export", { path: { name }, query: { to } })).text(),
            notes: [],
          },
    gcTime: 0,
  });
  const content = exported.data?.text ?? "";
  return (
    <Dialog
      wide
      title={filename}
      description="The flow as it is on this page, for passing on. A key that is written into a setting becomes the name of a secret."
      onClose={onClose}
      action={{
        label: "Download",
        icon: Download,
        disabledBecause: !exported.data && "There is no text yet.",
        run: () => download(filename, content),
      }}
    >
      <div className="code-bar">
        <Select
          label="Format"
          value={to}
          options={Object.entries(FORMATS).filter(
            ([format]) => format !== "python" || file.flow.source !== format,
          )}
          onChange={(format) => setTo(format as Format)}
        />
        <CopyButton label="Copy the text" text={content} />
      </div>
      {exported.data?.notes.map((note) => (
        <Notice key={note} tone="info">
          {note}
        </Notice>
      ))}
      <div className="framed">
        <Loaded query={exported}>
          {() => <CodeEditor label="Flow text" shape="full" language={to} value={content} />}
        </Loaded>
      </div>
    </Dialog>
  );
}

export function checkFlowName(name: string): string | undefined {
  return /^\w[\w.-]*$/.test(name) ? undefined : "Use letters, digits, dots, dashes and underscores.";
}

interface Draft {
  document: FlowDocument;
  /** What it was read from, whose comments are kept. */
  text: string;
}

interface NewFlowDialogProps {
  title: string;
  suggestion: string;
  problems?: Problem[];
  draft: () => Draft | Promise<Draft>;
  onClose: () => void;
}

export function CopyDialog({ onClose }: { onClose: () => void }) {
  const file = useFile((state) => state);
  const { name, problems } = file.flow;
  return (
    <NewFlowDialog
      title="Save as a new flow"
      suggestion={`${name}-copy`}
      problems={problems}
      draft={() => draftOf(file)}
      onClose={onClose}
    />
  );
}

export function NewFlowDialog({ title, suggestion, problems = [], draft, onClose }: NewFlowDialogProps) {
  const [name, setName] = useState(suggestion);
  const navigate = useNavigate();
  const create = useMutation({
    async mutationFn() {
      const { document, ...source } = await draft();
      const { text } = await api("post", "/flows/text", {
        body: { document: { ...document, name }, ...source },
      });
      await api("put", "/flows/{name}", { path: { name }, yaml: text, headers: { "If-None-Match": "*" } });
    },
    meta: { showsError: true },
    onSuccess() {
      void queryClient.invalidateQueries(flowsQuery);
      onClose();
      void navigate(flowPage(name), { state: { changesKept: true } });
    },
  });
  const isTaken = hasStatus(create.error, 412) || hasStatus(create.error, 409);
  return (
    <Dialog
      title={title}
      description="It is saved as a YAML file in the served folder."
      onClose={onClose}
      error={isTaken ? null : create.error}
      action={{ label: "Create flow", run: create.mutate, busy: create.isPending }}
    >
      <TextField
        label="Name"
        required
        value={name}
        placeholder="daily-report"
        error={isTaken ? "There is a flow of this name already." : name ? checkFlowName(name) : undefined}
        onChange={(typed) => {
          create.reset();
          setName(typed);
        }}
      />
      {problems
        .filter(({ code }) => code === "written-credential")
        .map((problem, index) => (
          <Notice key={index} tone="warning">
            <code>{problem.node}</code> <ProblemText problem={problem} />
          </Notice>
        ))}
    </Dialog>
  );
}
