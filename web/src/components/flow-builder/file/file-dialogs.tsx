/** Dialogs that move a flow in and out as a file: import, export, and a new flow under a name. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { Download } from "lucide-react";
import { useState } from "react";
import { useNavigate } from "react-router";
import { api, apiText, hasStatus } from "@/api/client";
import { flowsQuery, queryClient } from "@/api/queries";
import { CodeEditor } from "@/components/ui/code-editor";
import { Dialog } from "@/components/ui/dialog";
import { Loaded } from "@/components/ui/feedback";
import { CopyButton, Select, TextField } from "@/components/ui/form";
import { text } from "@/lib/json";
import { flowPage } from "@/lib/routes";
import type { FlowDocument } from "../document/types";
import { useEditor } from "../editor/editor-store";

interface ImportDialogProps {
  description: string;
  onImported: (document: FlowDocument) => void;
  onClose: () => void;
}

export function ImportDialog({ description, onImported, onClose }: ImportDialogProps) {
  const [source, setSource] = useState<{ text: string; filename?: string }>({ text: "" });
  const read = useMutation({
    mutationFn: () => api("post", "/flows/import", { body: source }),
    meta: { showsError: true },
    onSuccess: ({ document }) => onImported(document),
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

function download(filename: string, content: string): void {
  const link = Object.assign(document.createElement("a"), {
    download: filename,
    href: URL.createObjectURL(new Blob([content])),
  });
  link.click();
  URL.revokeObjectURL(link.href);
}

export function ExportDialog({ name, onClose }: { name: string; onClose: () => void }) {
  const { document, dirty } = useEditor((state) => state);
  const [to, setTo] = useState<"yaml" | "json">("yaml");
  const exported = useQuery({
    queryKey: ["export", name, to],
    queryFn: async () =>
      dirty
        ? (await api("post", "/flows/export", { body: { document, to, flow: name } })).text
        : await apiText("/flows/{name}/export", { path: { name }, query: { to } }),
    gcTime: 0,
  });
  return (
    <Dialog
      wide
      title={`${name}.${to}`}
      description={
        dirty
          ? "The file as it would be saved now."
          : "The same file that the command line runs and Git keeps."
      }
      onClose={onClose}
      action={{
        label: "Download",
        icon: Download,
        disabledBecause: !exported.data && "There is no text yet.",
        run: () => download(`${name}.${to}`, exported.data ?? ""),
      }}
    >
      <div className="code-bar">
        <Select
          label="Format"
          value={to}
          options={[
            ["yaml", "YAML"],
            ["json", "JSON"],
          ]}
          onChange={(format) => setTo(format === "json" ? "json" : "yaml")}
        />
        <CopyButton label="Copy the text" text={exported.data ?? ""} />
      </div>
      <div className="framed">
        <Loaded query={exported}>
          {(content) => <CodeEditor label="Flow text" shape="full" language={to} value={content} />}
        </Loaded>
      </div>
    </Dialog>
  );
}

export function checkFlowName(name: string): string | undefined {
  return /^\w[\w.-]*$/.test(name) ? undefined : "Use letters, digits, dots, dashes and underscores.";
}

interface NewFlowDialogProps {
  title: string;
  document: FlowDocument;
  suggestion?: string;
  onClose: () => void;
}

export function NewFlowDialog({
  title,
  document,
  suggestion = text(document.name),
  onClose,
}: NewFlowDialogProps) {
  const [name, setName] = useState(suggestion);
  const navigate = useNavigate();
  const create = useMutation({
    mutationFn: () =>
      api("put", "/flows/{name}", {
        path: { name },
        body: { ...document, name },
        headers: { "If-None-Match": "*" },
      }),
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
    </Dialog>
  );
}
