/** The designer's top bar. */

import { useReactFlow } from "@xyflow/react";
import {
  ChevronRight,
  Download,
  FileCode,
  FileUp,
  History,
  Keyboard,
  Lock,
  Network,
  Play,
  Redo2,
  Rocket,
  Save,
  SaveAll,
  Settings2,
  Undo2,
} from "lucide-react";
import { Link, useNavigate } from "react-router";
import { useOutage, useRole } from "@/api/session";
import { Button, IconButton, MODIFIER } from "@/components/ui/button";
import { Menu } from "@/components/ui/menu";
import { runsPage } from "@/lib/routes";
import { FIT } from "./canvas/use-reveal";
import { useEditor } from "./editor/editor-store";
import { fateOf, isDurable, useFile } from "./file/flow-file";

export type BuilderDialog = "deploy" | "run" | "import" | "export" | "copy" | "shortcuts";

interface ToolbarProps {
  settingsOpen: boolean;
  starting: boolean;
  onSettings: () => void;
  onText: () => void;
  onSave: () => void;
  onRun: () => void;
  onOpen: (dialog: BuilderDialog) => void;
}

const FATES = { deleted: "File deleted", broken: "File broken", changed: "File changed" };

function SaveState() {
  const { unsaved, saving, flow } = useFile((state) => state);
  const fate = useFile(fateOf);
  const state = saving
    ? "Saving"
    : fate
      ? FATES[fate]
      : unsaved
        ? "Unsaved changes"
        : flow.document
          ? "Saved"
          : FATES.broken;
  return (
    <span className={state === "Saved" ? "save-state" : "save-state dirty"} role="status">
      {state}
    </span>
  );
}

export function Toolbar({ settingsOpen, starting, onSettings, onText, onSave, onRun, onOpen }: ToolbarProps) {
  const { readOnly, past, future, undo, redo, autoLayout } = useEditor((state) => state);
  const { flow, unsaved, saving, typed } = useFile((state) => state);
  const isText = typed !== null;
  const hasNoGraph = isDurable(flow) && "A durable flow has no graph until it runs.";
  const needsCanvas = isText && "Go back to the canvas first.";
  const outage = useOutage();
  const [canEdit, canRun] = [useRole("editor"), useRole("runner")];
  const canvas = useReactFlow();
  const navigate = useNavigate();
  const layOut = () => {
    autoLayout();
    requestAnimationFrame(() => canvas.fitView(FIT));
  };
  return (
    <header className="toolbar">
      <nav className="crumbs" aria-label="Breadcrumb">
        <Link to="/flows">Flows</Link>
        <ChevronRight />
        <h1>{flow.name}</h1>
        <span className="file">{flow.file}</span>
        {readOnly ? (
          <span className="badge">
            <Lock /> Read-only
          </span>
        ) : (
          <SaveState />
        )}
      </nav>
      {!readOnly && !isText && (
        <div className="tool-group">
          <IconButton
            icon={Undo2}
            label="Undo"
            keys={`${MODIFIER} Z`}
            disabledBecause={past.length === 0 && "There is nothing to undo."}
            onClick={undo}
          />
          <IconButton
            icon={Redo2}
            label="Redo"
            keys={`${MODIFIER} Shift Z`}
            disabledBecause={future.length === 0 && "There is nothing to redo."}
            onClick={redo}
          />
          <IconButton icon={Network} label="Lay out automatically" onClick={layOut} />
        </div>
      )}
      <div className="tool-group">
        <IconButton
          icon={Settings2}
          label="Flow settings"
          aria-pressed={settingsOpen}
          disabledBecause={hasNoGraph || needsCanvas}
          onClick={onSettings}
        />
        <IconButton
          icon={FileCode}
          label={isText ? "Show the canvas" : "Show the file"}
          aria-pressed={isText}
          disabledBecause={hasNoGraph}
          onClick={onText}
        />
        <IconButton icon={History} label="Runs of this flow" onClick={() => navigate(runsPage(flow.name))} />
        <Menu
          label="More"
          items={() => [
            !readOnly && !isText && { label: "Import", icon: FileUp, run: () => onOpen("import") },
            flow.document !== null &&
              !hasNoGraph && { label: "Export", icon: Download, run: () => onOpen("export") },
            canEdit && !hasNoGraph && { label: "Save a copy", icon: SaveAll, run: () => onOpen("copy") },
            { label: "Keyboard shortcuts", icon: Keyboard, run: () => onOpen("shortcuts") },
          ]}
        />
      </div>
      {!readOnly && (
        <Button icon={Save} hint="Write the file" keys={`${MODIFIER} S`} aria-busy={saving} onClick={onSave}>
          Save
        </Button>
      )}
      {canEdit && flow.read_only && flow.document && !hasNoGraph && (
        <Button icon={Save} onClick={() => onOpen("copy")}>
          Save as YAML
        </Button>
      )}
      {canEdit && (
        <Button
          icon={Rocket}
          disabledBecause={outage || (!readOnly && needsCanvas)}
          onClick={() => onOpen("deploy")}
        >
          Deploy
        </Button>
      )}
      {canRun && (
        <Button
          variant="primary"
          icon={Play}
          disabledBecause={outage}
          hint={unsaved ? "Save and run" : "Run the saved file"}
          keys={`${MODIFIER} Enter`}
          busy={starting}
          onClick={onRun}
        >
          Run
        </Button>
      )}
    </header>
  );
}
