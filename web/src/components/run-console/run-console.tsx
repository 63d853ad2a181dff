/** One run: its graph with live states, its timeline and log, and what can be done with it. */

import { ReactFlowProvider } from "@xyflow/react";
import { ChevronRight, Pencil, RotateCcw, Square, StepForward } from "lucide-react";
import { useCallback, useMemo, useState } from "react";
import { Link } from "react-router";
import { useRole } from "@/api/session";
import { Canvas } from "@/components/flow-builder/canvas/canvas";
import { placeNodes, storedPositions } from "@/components/flow-builder/canvas/layout";
import { marksOfRun } from "@/components/flow-builder/canvas/serializer";
import { readGraph } from "@/components/flow-builder/document/graph";
import type { Catalogue } from "@/components/flow-builder/document/types";
import type { Selection } from "@/components/flow-builder/editor/editor-store";
import { Button, Hint } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Notice } from "@/components/ui/feedback";
import { StateBadge } from "@/components/ui/state";
import { Tabs } from "@/components/ui/tabs";
import { Ago, Duration, isUnderWay } from "@/components/ui/time";
import { formatCount } from "@/lib/format";
import { useTitle } from "@/lib/hooks";
import { formatJson, mapping, parseJson } from "@/lib/json";
import { flowPage, runsPage } from "@/lib/routes";
import { Logs } from "./logs";
import { NodeInspector, withoutIndexes } from "./node-inspector";
import { RerunDialog } from "./rerun-dialog";
import { RunOverview } from "./run-overview";
import { type Run, useIsServed, useRunAction } from "./run-queries";
import { Timeline } from "./timeline";
import { WaitingNotice } from "./waiting";

const WAITS_SHOWN = 20;

function Actions({ run, onRerun }: { run: Run; onRerun: () => void }) {
  const cancel = useRunAction(run.run_id, "cancel");
  const resume = useRunAction(run.run_id, "resume");
  const [confirming, setConfirming] = useState(false);
  const close = () => setConfirming(false);
  if (isUnderWay(run.state)) {
    return (
      <>
        <Button icon={Square} onClick={() => setConfirming(true)}>
          Cancel run
        </Button>
        {confirming && (
          <Dialog
            title="Cancel this run?"
            description="What is running is stopped. Finished results are kept, and the run can be resumed."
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
  return (
    <>
      {run.state !== "completed" && (
        <Hint text="Continue this same run, keeping what has finished">
          <Button icon={StepForward} busy={resume.isPending} onClick={() => resume.mutate({})}>
            Resume
          </Button>
        </Hint>
      )}
      <Button variant="primary" icon={RotateCcw} onClick={onRerun}>
        Rerun
      </Button>
    </>
  );
}

function Banners({ run, onPick }: { run: Run; onPick: (path: string) => void }) {
  const { error, waiting } = run;
  const failed = error?.node;
  // One raise of the budget answers every node that it stopped.
  const budget = waiting.find(({ kind }) => kind === "budget");
  const waits = waiting.filter((wait) => wait.kind !== "budget" || wait === budget);
  return (
    <div className="banners">
      {error && run.state === "failed" && (
        <Notice
          tone="error"
          actions={
            failed && (
              <Button small onClick={() => onPick(failed)}>
                Inspect
              </Button>
            )
          }
        >
          <span className="clamped">
            <strong>{failed ? `${failed} failed.` : "The run failed."}</strong> {error.type}: {error.message}
          </span>
        </Notice>
      )}
      {waits.slice(0, WAITS_SHOWN).map((wait) => (
        <WaitingNotice key={wait.path} run={run} waiting={wait} onPick={onPick} />
      ))}
      {waits.length > WAITS_SHOWN && (
        <Notice tone="warning">{formatCount(waits.length - WAITS_SHOWN)} more are waiting.</Notice>
      )}
    </div>
  );
}

export function RunConsole({ run, catalogue }: { run: Run; catalogue: Catalogue }) {
  const [tab, setTab] = useState("Graph");
  const [picked, setPicked] = useState<string>();
  const [rerunFrom, setRerunFrom] = useState<string>();
  const canRun = useRole("runner");
  const isServed = useIsServed(run);
  useTitle(`${run.flow} (${run.state})`);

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
          <h1>{run.flow}</h1>
          <span role="status">
            <StateBadge state={run.state} />
          </span>
          <span className="muted">
            <Ago moment={run.created_at} />
          </span>
          <span className="muted">
            <Duration of={run} />
          </span>
        </nav>
        {isServed && (
          <Link className="button plain" to={flowPage(run.flow)}>
            <Pencil /> Open flow
          </Link>
        )}
        {canRun && <Actions run={run} onRerun={() => setRerunFrom("")} />}
      </header>
      <div className="workspace">
        <div className="stage">
          <Banners run={run} onPick={setPicked} />
          <Tabs
            label="View"
            value={tab}
            onChange={setTab}
            tabs={{
              Graph: (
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
              Timeline: <Timeline run={run} selected={picked} onPick={({ path }) => setPicked(path)} />,
              Logs: <Logs runId={run.run_id} />,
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
            onRerun={canRun && !isUnderWay(run.state) ? setRerunFrom : undefined}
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
