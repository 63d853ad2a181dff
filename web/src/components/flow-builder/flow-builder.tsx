/** The designer: one open flow, with its toolbar, library, canvas, panels and dialogs. */

import { ReactFlowProvider, useReactFlow } from "@xyflow/react";
import { useEffect, useState } from "react";
import { toast } from "sonner";
import { useRole } from "@/api/session";
import { RunDialog, useStartRun } from "@/components/run-console/run-dialog";
import { Notice } from "@/components/ui/feedback";
import { useTitle } from "@/lib/hooks";
import { EditorCanvas } from "./canvas/editor-canvas";
import { NODE_SIZE, originOf } from "./canvas/layout";
import { FIT, useMakeRoom, useReveal } from "./canvas/use-reveal";
import { nodeAt } from "./document/graph";
import type { Problem } from "./document/types";
import { EditorContext, useEditor, useEditorStore } from "./editor/editor-store";
import { ShortcutsDialog } from "./editor/shortcuts-dialog";
import { useShortcuts } from "./editor/use-shortcuts";
import { useValidation } from "./editor/use-validation";
import { ReadOnlyContext } from "./fields/inputs";
import { DeployDialog } from "./file/deploy-dialog";
import { CopyDialog, ExportDialog, ImportDialog } from "./file/file-dialogs";
import { FileText } from "./file/file-text";
import { FileContext, type Flow, isDurable, openFile, useFile } from "./file/flow-file";
import { useLastRun } from "./file/use-last-run";
import { useSaving } from "./file/use-saving";
import { NodePanel } from "./library/node-panel";
import { useCatalogue } from "./library/node-registry-client";
import { FlowConfigPanel } from "./panels/flow-config-panel";
import { LastRun } from "./panels/last-run";
import { NodeConfigPanel } from "./panels/node-config-panel";
import { Trying } from "./panels/trying";
import { ValidationPanel } from "./panels/validation-panel";
import { type BuilderDialog, Toolbar } from "./toolbar";

function focusMistake(): void {
  const field = document.querySelector<HTMLElement>(".panel [aria-invalid=true]");
  for (let part = field?.closest("details"); part; part = part.parentElement?.closest("details"))
    part.open = true;
  field?.focus();
}

function Workspace() {
  const store = useEditorStore();
  const { graph, selection, readOnly, select, replace } = useEditor((state) => state);
  const { flow, typed, look, showText, showCanvas } = useFile((state) => state);
  const [dialog, setDialog] = useState<BuilderDialog>();
  const [settingsWanted, setSettingsWanted] = useState(false);
  const [problemsOpen, setProblemsOpen] = useState(false);
  const [tab, setTab] = useState("Code");
  const [line, setLine] = useState<{ number: number }>();
  const validation = useValidation();
  const lastRun = useLastRun();
  const start = useStartRun();
  const [canRun, canEdit] = [useRole("runner"), useRole("editor")];
  const canvas = useReactFlow();
  const reveal = useReveal();
  const makeRoom = useMakeRoom();
  useTitle(flow.name);
  const isBroken = !flow.document;
  useEffect(() => setProblemsOpen(isBroken), [isBroken]);

  // A node that was just added has no last run to show.
  const [size, setSize] = useState(graph.nodes.size);
  if (size !== graph.nodes.size) {
    if (size < graph.nodes.size && tab === "Last run") setTab("Code");
    setSize(graph.nodes.size);
  }

  const isText = typed !== null;
  const node =
    !isText && selection.nodes.length === 1 ? graph.nodes.get(selection.nodes[0] ?? "") : undefined;
  const settingsOpen = settingsWanted && !node && !isText;
  const showSettings = (open: boolean) => {
    select({});
    setSettingsWanted(open);
    if (open) makeRoom();
  };
  const goTo = (problem: Partial<Problem>) => {
    if (isText) return setLine(problem.line ? { number: problem.line } : undefined);
    const { graph, boxes } = store.getState();
    // A problem inside a sub-flow's own file belongs to the node that calls it.
    const shown = [...graph.nodes.keys()].findLast((known) => `${problem.node}/`.startsWith(`${known}/`));
    setTab(problem.code === "bad-code" ? "Code" : "Config");
    if (shown) select({ nodes: [shown] });
    else showSettings(true);
    requestAnimationFrame(() => {
      if (shown) reveal({ ...originOf(graph, boxes, shown), ...NODE_SIZE });
      focusMistake();
    });
  };
  const saving = useSaving(({ place }) => goTo({ node: nodeAt(store.getState().graph, place)?.path }));

  const toggleText = () => {
    if (!saving.isComplete("The text is not shown")) return;
    (isText ? showCanvas : showText)().catch((error: Error) => {
      setProblemsOpen(true);
      toast.error(isText ? "This text cannot be drawn" : "The text is not shown", {
        id: "text",
        description: error.message,
      });
    });
  };

  /** Gives the flow, saved, if it can run. */
  const prepare = async () => {
    const saved = await saving.settle();
    if (!saved || saved.valid) return saved;
    setProblemsOpen(true);
    toast.error("This flow cannot run yet", { id: "invalid", description: "Mend the errors listed below." });
    return undefined;
  };
  const [isStarting, setStarting] = useState(false);
  const run = async () => {
    if (!canRun || isStarting) return;
    setStarting(true);
    const saved = await prepare();
    if (saved && Object.keys(saved.params).length + saved.environments.length > 0) setDialog("run");
    else if (saved)
      await start.mutateAsync({ name: saved.name }).catch((error) => toast.error(error.message));
    setStarting(false);
  };
  useShortcuts({ save: saving.save, run });

  const close = () => setDialog(undefined);
  return (
    <div className="builder">
      <Toolbar
        settingsOpen={settingsOpen}
        starting={isStarting}
        onSettings={() => showSettings(!settingsOpen)}
        onText={toggleText}
        onSave={saving.save}
        onRun={run}
        onOpen={(wanted) =>
          (["import", "shortcuts"].includes(wanted) || saving.isComplete("A field holds no value yet")) &&
          setDialog(wanted)
        }
      />
      {saving.notice}
      {isDurable(flow) && (
        <Notice tone="info">
          This is a durable flow: its calls are known only as it runs, and each run shows them. Change it in{" "}
          {flow.file}.
        </Notice>
      )}
      {flow.read_only && flow.document && !isDurable(flow) && (
        <Notice tone="info">
          This flow is {flow.source === "python" ? "written in Python" : "a FlowGram document"}. Change it in{" "}
          {flow.file}, or save it as YAML to edit it here.
        </Notice>
      )}
      <div className="workspace">
        {!readOnly && !isText && <NodePanel />}
        <div className="stage">
          {isText ? (
            <FileText line={line} />
          ) : (
            <EditorCanvas
              problems={validation.problems}
              run={node && tab === "Last run" ? lastRun : undefined}
            />
          )}
          <ValidationPanel
            {...validation}
            open={problemsOpen}
            onToggle={() => setProblemsOpen(!problemsOpen)}
            onPick={goTo}
            onText={toggleText}
          />
        </div>
        <ReadOnlyContext value={readOnly}>
          {node && (
            <NodeConfigPanel
              node={node}
              problems={validation.problems}
              tab={tab}
              onTab={setTab}
              footer={
                canEdit && (
                  <Trying
                    key={`try ${node.path}`}
                    node={node.path}
                    settle={saving.settle}
                    onStarted={() => setTab("Last run")}
                    onRefused={() => setProblemsOpen(true)}
                  />
                )
              }
              lastRun={
                flow.latest_run_id && (
                  <LastRun
                    key={flow.latest_run_id}
                    runId={flow.latest_run_id}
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
        <DeployDialog flow={flow} save={saving.settle} onDeployed={look} onClose={close} />
      )}
      {dialog === "import" && (
        <ImportDialog
          description="It replaces what is on the canvas, which Undo brings back. Nothing is saved yet."
          onImported={({ document, text, problems }) => {
            replace({ ...document, name: flow.name }, text);
            setProblemsOpen(problems.length > 0);
            requestAnimationFrame(() => canvas.fitView(FIT));
            close();
          }}
          onClose={close}
        />
      )}
      {dialog === "export" && <ExportDialog onClose={close} />}
      {dialog === "copy" && <CopyDialog onClose={close} />}
      {dialog === "shortcuts" && <ShortcutsDialog onClose={close} />}
      {saving.dialog}
    </div>
  );
}

/** `focus` is the node to select at first. */
export function FlowBuilder({ opened, focus }: { opened: Flow; focus: string | null }) {
  const { catalogue } = useCatalogue();
  const canEdit = useRole("editor");
  const [file] = useState(() => {
    const opening = openFile(opened, catalogue, canEdit);
    opening
      .getState()
      .editor.getState()
      .select({ nodes: focus ? [focus] : [] });
    return opening;
  });
  const { editor } = file.getState();
  useEffect(() => editor.getState().learn({ catalogue }), [editor, catalogue]);
  return (
    <FileContext value={file}>
      <EditorContext value={editor}>
        <ReactFlowProvider>
          <Workspace />
        </ReactFlowProvider>
      </EditorContext>
    </FileContext>
  );
}
