/** One run: its graph with live states, its timeline and log, and what can be done with it. */

import { ReactFlowProvider } from "@xyflow/react";
import { ChevronRight, Pencil, RotateCcw, Square, StepForward } from "lucide-react";
import { useCallback, useMemo, useState } from "react";
import { Link, useSearchParams } from "react-router";
import { useRefusal } from "@/api/session";
import { Canvas } from "@/components/flow-builder/canvas/canvas";
import { placeNodes, storedPositions } from "@/components/flow-builder/canvas/layout";
import { marksOfRun } from "@/components/flow-builder/canvas/serializer";
import { readGraph } from "@/components/flow-builder/document/graph";
import type { Catalogue } from "@/components/flow-builder/document/types";
import type { Selection } from "@/components/flow-builder/editor/editor-store";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { asItStands, RunBadge } from "@/components/ui/state";
import { Tabs } from "@/components/ui/tabs";
import { Ago, Duration, isUnderWay } from "@/components/ui/time";
import { useTitle } from "@/lib/hooks";
import { formatJson, mapping, parseJson } from "@/lib/json";
import { flowPage, runsPage } from "@/lib/routes";
import { Banners } from "./banners";
import { Calls } from "./calls";
import { Conversation } from "./conversation";
import { Logs } from "./logs";
import { NodeInspector, withoutIndexes } from "./node-inspector";
import { RerunDialog } from "./rerun-dialog";
import { RunOverview } from "./run-overview";
import { type Run, useHasFile, useRunAction } from "./run-queries";
import { Timeline } from "./timeline";

/** Why this run cannot be resumed or rerun from this page, if it cannot. */
function useRestartRefusal(run: Run): string | false {
  return (
    useRefusal("runner") ||
    (isUnderWay(run.state) && "The run has not ended yet.") ||
    (!run.is_served &&
      "This server does not have the flow's code. Use the command line where it was started.")
  );
}

function Actions({ run, onRerun }: { run: Run; onRerun: () => void }) {
  const cancel = useRunAction(run.run_id, "cancel");
  const resume = useRunAction(run.run_id, "resume");
  const [confirming, setConfirming] = useState(false);
  const [refusal, restartRefusal] = [useRefusal("runner"), useRestartRefusal(run)];
  const close = () => setConfirming(false);
  if (isUnderWay(run.state)) {
    return (
      <>
        <Button
          icon={Square}
          disabledBecause={refusal || (run.is_stopping && "It has been told to stop.")}
          onClick={() => setConfirming(true)}
        >
          {run.is_stopping ? "Stopping" : "Cancel run"}
        </Button>
        {confirming && (
          <Dialog
            title="Cancel this run?"
            description="Nothing more starts, and what is running is stopped, though a Python function on a thread may go on until it returns. Finished results are kept, and the run can be resumed."
            onClose={close}
            action={{
              label: "Stop the run",
              variant: "danger",
              busy: cancel.isPending,
              run: () => cancel.mutate(undefined, { onSettled: close }),
            }}
          />
        )}
      </>
    );
  }
  if (confirming) close();
  return (
    <>
      {run.state !== "completed" && (
        <Button
          icon={StepForward}
          hint="Continue this same run, keeping what has finished"
          busy={resume.isPending}
          disabledBecause={restartRefusal}
          onClick={() => resume.mutate({})}
        >
          Resume
        </Button>
      )}
      <Button variant="primary" icon={RotateCcw} disabledBecause={restartRefusal} onClick={onRerun}>
        Rerun
      </Button>
    </>
  );
}

export function RunConsole({ run, catalogue }: { run: Run; catalogue: Catalogue }) {
  const [tab, setTab] = useState(run.is_durable ? "Conversation" : "Graph");
  const [search] = useSearchParams();
  const [picked, setPicked] = useState(search.get("node") ?? undefined);
  const [rerunFrom, setRerunFrom] = useState<string>();
  const rerunRefusal = useRestartRefusal(run);
  const hasFile = useHasFile(run);
  useTitle(`${run.flow} (${asItStands(run).state})`);

  // By its text, so that a refresh of the run does not lay the graph out again.
  const recorded = useMemo(() => formatJson(run.document), [run.document]);
  const { graph, boxes } = useMemo(() => {
    const document = mapping(parseJson(recorded));
    const graph = readGraph(document, catalogue);
    return { graph, boxes: placeNodes(graph, storedPositions(document)) };
  }, [recorded, catalogue]);
  const marks = useMemo(() => marksOfRun(run), [run]);
  const selection = useMemo(() => ({ nodes: picked ? [withoutIndexes(picked)] : [], links: [] }), [picked]);
  const select = useCallback(
    (update: (selection: Selection) => Selection) =>
      setPicked((path) => {
        const now = path ? [withoutIndexes(path)] : [];
        const next = update({ nodes: now, links: [] }).nodes.at(-1);
        return next === now[0] ? path : next;
      }),
    [],
  );

  return (
    <div className="console">
      <header className="toolbar">
        <nav className="crumbs" aria-label="Breadcrumb">
          <Link to={runsPage(run.flow)}>Runs</Link>
          <ChevronRight />
          <h1 title={run.flow}>{run.flow}</h1>
          <span role="status">
            <RunBadge run={run} />
          </span>
          <span className="muted">
            <Ago moment={run.created_at} />
          </span>
          <span className="muted">
            <Duration of={asItStands(run)} />
          </span>
        </nav>
        {hasFile && (
          <Link className="button plain" to={flowPage(run.flow)}>
            <Pencil /> Open flow
          </Link>
        )}
        <Actions run={run} onRerun={() => setRerunFrom("")} />
      </header>
      <div className="workspace">
        <div className="stage">
          <Banners run={run} onPick={setPicked} />
          <Tabs
            label="View"
            value={tab}
            onChange={setTab}
            tabs={{
              Graph: !run.is_durable && (
                <ReactFlowProvider>
                  <Canvas
                    graph={graph}
                    boxes={boxes}
                    marks={marks}
                    selection={selection}
                    onSelect={select}
                    edgesFocusable={false}
                  />
                </ReactFlowProvider>
              ),
              Conversation: run.has_conversation && <Conversation run={run} onPick={setPicked} />,
              Calls: run.has_calls && <Calls run={run} selected={picked} onPick={setPicked} />,
              Timeline: <Timeline run={run} selected={picked} onPick={setPicked} />,
              Logs: <Logs run={run} />,
            }}
          />
        </div>
        {picked ? (
          <NodeInspector
            run={run}
            nodes={graph.nodes}
            path={picked}
            onPick={setPicked}
            onClose={() => setPicked(undefined)}
            onRerun={setRerunFrom}
            rerunRefusal={rerunRefusal}
          />
        ) : (
          <RunOverview run={run} />
        )}
      </div>
      {rerunFrom !== undefined && (
        <RerunDialog run={run} from={rerunFrom} onClose={() => setRerunFrom(undefined)} />
      )}
    </div>
  );
}
