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
import type { Schemas } from "@/api/client";
import { useRole } from "@/api/session";
import { Button, IconButton, MODIFIER } from "@/components/ui/button";
import { Menu } from "@/components/ui/menu";
import { runsPage } from "@/lib/routes";
import { FIT } from "./canvas/use-reveal";
import { useEditor } from "./editor/editor-store";

export type BuilderDialog = "deploy" | "run" | "import" | "export" | "copy" | "shortcuts";

interface ToolbarProps {
  flow: Schemas["FlowDetails"];
  settingsOpen: boolean;
  saving: boolean;
  starting: boolean;
  onSettings: () => void;
  onSave: () => void;
  onRun: () => void;
  onOpen: (dialog: BuilderDialog) => void;
}

export function Toolbar({
  flow,
  settingsOpen,
  saving,
  starting,
  onSettings,
  onSave,
  onRun,
  onOpen,
}: ToolbarProps) {
  const { dirty, readOnly, past, future, undo, redo, autoLayout } = useEditor((state) => state);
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
          <span className={dirty ? "save-state dirty" : "save-state"} role="status">
            {saving ? "Saving" : dirty ? "Unsaved changes" : "Saved"}
          </span>
        )}
      </nav>
      {!readOnly && (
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
        <IconButton icon={Settings2} label="Flow settings" aria-pressed={settingsOpen} onClick={onSettings} />
        <IconButton icon={FileCode} label="Show the file" onClick={() => onOpen("export")} />
        <IconButton icon={History} label="Runs of this flow" onClick={() => navigate(runsPage(flow.name))} />
        <Menu
          label="More"
          items={() => [
            !readOnly && { label: "Import", icon: FileUp, run: () => onOpen("import") },
            { label: "Export", icon: Download, run: () => onOpen("export") },
            canEdit && { label: "Save a copy", icon: SaveAll, run: () => onOpen("copy") },
            { label: "Keyboard shortcuts", icon: Keyboard, run: () => onOpen("shortcuts") },
          ]}
        />
      </div>
      {!readOnly && (
        <Button icon={Save} hint="Write the file" keys={`${MODIFIER} S`} aria-busy={saving} onClick={onSave}>
          Save
        </Button>
      )}
      {canEdit && flow.read_only && (
        <Button icon={Save} onClick={() => onOpen("copy")}>
          Save as YAML
        </Button>
      )}
      {canEdit && (
        <Button icon={Rocket} onClick={() => onOpen("deploy")}>
          Deploy
        </Button>
      )}
      {canRun && (
        <Button
          variant="primary"
          icon={Play}
          hint={dirty ? "Save and run" : "Run the saved file"}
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
