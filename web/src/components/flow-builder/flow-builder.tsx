/** The designer: one open flow, with its toolbar, library, canvas, panels and dialogs. */

import { useQuery } from "@tanstack/react-query";
import { ReactFlowProvider, useReactFlow } from "@xyflow/react";
import { useEffect, useEffectEvent, useState } from "react";
import { toast } from "sonner";
import type { Schemas } from "@/api/client";
import { secretsQuery } from "@/api/queries";
import { useRole } from "@/api/session";
import { RunDialog, useStartRun } from "@/components/run-console/run-dialog";
import { runQuery } from "@/components/run-console/run-queries";
import { Notice } from "@/components/ui/feedback";
import { useTitle } from "@/lib/hooks";
import { EditorCanvas } from "./canvas/editor-canvas";
import { NODE_SIZE, originOf } from "./canvas/layout";
import { FIT, useMakeRoom, useReveal } from "./canvas/use-reveal";
import { createEditor, EditorContext, useEditor, useEditorStore } from "./editor/editor-store";
import { ShortcutsDialog } from "./editor/shortcuts-dialog";
import { useShortcuts } from "./editor/use-shortcuts";
import { useValidation } from "./editor/use-validation";
import { ReadOnlyContext } from "./fields/inputs";
import { DeployDialog } from "./file/deploy-dialog";
import { ExportDialog, ImportDialog, NewFlowDialog } from "./file/file-dialogs";
import { useSaving } from "./file/use-saving";
import { NodePanel } from "./library/node-panel";
import { useCatalogue } from "./library/node-registry-client";
import { FlowConfigPanel } from "./panels/flow-config-panel";
import { LastRun } from "./panels/last-run";
import { NodeConfigPanel } from "./panels/node-config-panel";
import { ValidationPanel } from "./panels/validation-panel";
import { type BuilderDialog, Toolbar } from "./toolbar";

interface FlowBuilderProps {
  opened: Schemas["FlowDetails"];
  /** The node to select at first. */
  focus: string | null;
  onReload: () => void;
}

function Workspace({ opened, onReload }: FlowBuilderProps) {
  const store = useEditorStore();
  const { graph, document, selection, readOnly, select, replace } = useEditor((state) => state);
  const [flow, setFlow] = useState(opened);
  const [dialog, setDialog] = useState<BuilderDialog>();
  const [settingsWanted, setSettingsWanted] = useState(false);
  const [problemsOpen, setProblemsOpen] = useState(false);
  const [tab, setTab] = useState("Code");
  const validation = useValidation(flow);
  const saving = useSaving(flow, setFlow, onReload);
  const start = useStartRun();
  const canRun = useRole("runner");
  const canvas = useReactFlow();
  const reveal = useReveal();
  const makeRoom = useMakeRoom();
  useTitle(flow.name);
  useQuery({ ...secretsQuery, enabled: !readOnly }); // for the names that expressions suggest

  // The page asks for the file again whenever the user comes back to it, perhaps from a text editor.
  const follow = useEffectEvent((etag: string) => {
    if (etag !== flow.etag && !store.getState().dirty && !saving.isSaving) onReload();
  });
  useEffect(() => follow(opened.etag), [opened.etag]);

  const node = selection.nodes.length === 1 ? graph.nodes.get(selection.nodes[0] ?? "") : undefined;
  // The Last run tab fetches the run and keeps it current; while it is open, the canvas shows its states.
  const lastRun = useQuery({ ...runQuery(flow.last_run?.run_id ?? ""), enabled: false }).data;
  const settingsOpen = settingsWanted && !node;
  const showSettings = (open: boolean) => {
    select({});
    setSettingsWanted(open);
    if (open) makeRoom();
  };
  const goTo = (path: string | null) => {
    const { graph, boxes } = store.getState();
    // A problem inside a sub-flow's own file belongs to the node that calls it.
    const shown = [...graph.nodes.keys()].findLast((known) => `${path}/`.startsWith(`${known}/`));
    if (!shown) return showSettings(true);
    select({ nodes: [shown] });
    requestAnimationFrame(() => reveal({ ...originOf(graph, boxes, shown), ...NODE_SIZE }));
  };

  /** Gives the flow, saved, if it can run. */
  const prepare = async () => {
    const saved = store.getState().dirty ? await saving.save() : flow;
    if (!saved || saved.valid) return saved;
    setProblemsOpen(true);
    toast.error("This flow cannot run yet", {
      id: "invalid",
      description: "Mend the errors listed below the canvas.",
    });
    return undefined;
  };
  const run = async () => {
    const saved = canRun && !start.isPending && (await prepare());
    if (!saved) return;
    if (Object.keys(saved.params).length + saved.environments.length > 0) setDialog("run");
    else start.mutate({ name: saved.name }, { onError: (error) => toast.error(error.message) });
  };
  useShortcuts({ save: saving.save, run });

  const close = () => setDialog(undefined);
  return (
    <div className="builder">
      <Toolbar
        flow={flow}
        settingsOpen={settingsOpen}
        saving={saving.isSaving}
        starting={start.isPending}
        onSettings={() => showSettings(!settingsOpen)}
        onSave={saving.save}
        onRun={run}
        onOpen={setDialog}
      />
      {flow.read_only && flow.file && (
        <Notice tone="info">
          This flow is {flow.source === "python" ? "written in Python" : "a FlowGram document"}. Change it in{" "}
          {flow.file}, or save it as YAML to edit it here.
        </Notice>
      )}
      <div className="workspace">
        {!readOnly && <NodePanel />}
        <div className="stage">
          <EditorCanvas
            problems={validation.problems}
            run={node && tab === "Last run" ? lastRun : undefined}
          />
          <ValidationPanel
            {...validation}
            open={problemsOpen}
            onToggle={() => setProblemsOpen(!problemsOpen)}
            onPick={goTo}
          />
        </div>
        <ReadOnlyContext value={readOnly}>
          {node && (
            <NodeConfigPanel
              node={node}
              problems={validation.problems}
              tab={tab}
              onTab={setTab}
              lastRun={
                flow.last_run && (
                  <LastRun
                    runId={flow.last_run.run_id}
                    node={node.path}
                    prepare={canRun ? prepare : undefined}
                  />
                )
              }
            />
          )}
          {settingsOpen && <FlowConfigPanel name={flow.name} onClose={() => showSettings(false)} />}
        </ReadOnlyContext>
      </div>

      {dialog === "run" && <RunDialog flow={flow} onClose={close} />}
      {dialog === "deploy" && (
        <DeployDialog
          flow={flow}
          save={saving.save}
          onDeployed={(added) =>
            setFlow((now) => ({ ...now, environments: [...new Set([...now.environments, added])] }))
          }
          onClose={close}
        />
      )}
      {dialog === "import" && (
        <ImportDialog
          description="It replaces what is on the canvas, which Undo brings back. Nothing is saved yet."
          onImported={(imported) => {
            replace({ ...imported, name: flow.name });
            requestAnimationFrame(() => canvas.fitView(FIT));
            close();
          }}
          onClose={close}
        />
      )}
      {dialog === "export" && <ExportDialog name={flow.name} onClose={close} />}
      {dialog === "copy" && (
        <NewFlowDialog
          title="Save as a new flow"
          document={document}
          suggestion={`${flow.name}-copy`}
          onClose={close}
        />
      )}
      {dialog === "shortcuts" && <ShortcutsDialog onClose={close} />}
      {saving.dialog}
    </div>
  );
}

export function FlowBuilder(props: FlowBuilderProps) {
  const { opened, focus } = props;
  const { catalogue } = useCatalogue();
  const canEdit = useRole("editor");
  const [store] = useState(() => {
    const editor = createEditor(opened.document ?? {}, catalogue, opened.ports, opened.read_only || !canEdit);
    if (focus) editor.getState().select({ nodes: [focus] });
    return editor;
  });
  useEffect(() => store.getState().learn({ catalogue }), [store, catalogue]);
  return (
    <EditorContext value={store}>
      <ReactFlowProvider>
        <Workspace {...props} />
      </ReactFlowProvider>
    </EditorContext>
  );
}
