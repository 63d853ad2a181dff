/** The node panel's view of the flow's last run, so that code is mended beside its data and its error. */

import { History, RotateCcw } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";
import { NodeResults } from "@/components/run-console/node-inspector";
import { RerunDialog } from "@/components/run-console/rerun-dialog";
import { useRun } from "@/components/run-console/run-queries";
import { Button } from "@/components/ui/button";
import { Loaded } from "@/components/ui/feedback";
import { isUnderWay } from "@/components/ui/time";
import { runPage } from "@/lib/routes";
import { useEditor } from "../editor/editor-store";
import { useFile } from "../file/flow-file";

interface LastRunProps {
  runId: string;
  node: string;
  /** Whether the flow is saved and can run. Missing for a user who may not start runs. */
  prepare?: () => Promise<unknown>;
}

export function LastRun({ runId, node, prepare }: LastRunProps) {
  const query = useRun(runId);
  const nodes = useEditor((state) => state.graph.nodes);
  const dirty = useFile((state) => state.unsaved);
  const [path, setPath] = useState(node);
  const [rerunning, setRerunning] = useState(false);
  return (
    <Loaded query={query}>
      {(run) => (
        <div className="last-run">
          <NodeResults run={run} nodes={nodes} path={path} onPick={setPath} />
          <footer className="panel-foot">
            <Link className="button plain small" to={runPage(runId)}>
              <History /> Open the run
            </Link>
            {prepare && !isUnderWay(run.state) && (
              <Button small icon={RotateCcw} onClick={async () => setRerunning(Boolean(await prepare()))}>
                {dirty ? "Save and rerun" : "Rerun"}
              </Button>
            )}
          </footer>
          {rerunning && <RerunDialog run={run} from="" onClose={() => setRerunning(false)} />}
        </div>
      )}
    </Loaded>
  );
}
