/** The side panel of a node in a run: its loop items if it has any, and one execution's data, attempts and log. */

import { useQuery } from "@tanstack/react-query";
import { ArrowLeft, CircleDashed, Pencil, RotateCcw, X } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";
import { api, hasStatus, type Schemas } from "@/api/client";
import { TASK } from "@/components/flow-builder/document/node-definitions";
import type { GraphNode } from "@/components/flow-builder/document/types";
import { NodeIcon } from "@/components/flow-builder/library/node-icon";
import { Button, IconButton } from "@/components/ui/button";
import { Empty, Loaded } from "@/components/ui/feedback";
import { Facts, SearchInput, Section, Select } from "@/components/ui/form";
import { StateBadge, StateIcon } from "@/components/ui/state";
import { Tabs } from "@/components/ui/tabs";
import { Duration } from "@/components/ui/time";
import { formatCount, formatMoment, humanize, plural } from "@/lib/format";
import { useDebounced } from "@/lib/hooks";
import { flowPage } from "@/lib/routes";
import { Logs } from "./logs";
import { RecordList } from "./record-list";
import { formatUsage } from "./run-overview";
import { type Run, useIsServed } from "./run-queries";
import { Values } from "./values";

type Details = Schemas["NodeDetails"];

function Failure({ error }: { error: Schemas["Failure"] }) {
  return (
    <div className="failure">
      <p>
        <strong>{error.type}</strong> {error.message}
      </p>
      {error.traceback && <pre>{error.traceback.trimEnd()}</pre>}
    </div>
  );
}

function Attempts({ history }: { history: Details["history"] }) {
  return (
    <div className="sections">
      {history.length === 0 && <p className="help lead">It made no attempt in this run.</p>}
      {history.map((attempt, index) => (
        <Section key={index} title={`Attempt ${attempt.number}`}>
          <Facts
            facts={{
              State: <StateBadge state={attempt.state} />,
              Started: attempt.started_at && formatMoment(attempt.started_at),
              Took: attempt.started_at && <Duration of={attempt} />,
            }}
          />
          {attempt.error && <Failure error={attempt.error} />}
        </Section>
      ))}
    </div>
  );
}

function Data({ runId, details }: { runId: string; details: Details }) {
  const { path, error, reason, usage } = details;
  const notes = [
    details.attempts > 1 && plural(details.attempts, "attempt"),
    formatUsage(usage) && `tokens ${formatUsage(usage)}`,
  ];
  return (
    <div className="sections">
      <div className="stack lead">
        <div className="row muted">
          <StateBadge state={details.state} />
          {details.reused ? <span className="badge accent">Reused</span> : <Duration of={details} />}
          {notes.filter(Boolean).map((note) => ` · ${note}`)}
        </div>
        {reason && <p className="help">{/\s/.test(reason) ? reason : humanize(reason)}</p>}
        {error && <Failure error={error} />}
      </div>
      {!error && details.state !== "skipped" && (
        <Section title="Outputs">
          <Values values={details.outputs} source={{ runId, path }} none="None." />
        </Section>
      )}
      {Object.keys(details.inputs).length > 0 && (
        <Section title="Inputs">
          <Values values={details.inputs} source={{ runId, path, side: "input" }} none="" />
        </Section>
      )}
    </div>
  );
}

function Execution({ runId, path }: { runId: string; path: string }) {
  const [tab, setTab] = useState("Data");
  const query = useQuery({
    queryKey: ["run", runId, "node", path],
    queryFn: () => api("get", "/runs/{run_id}/node", { path: { run_id: runId }, query: { path } }),
  });
  if (hasStatus(query.error, 404)) {
    return (
      <Empty icon={CircleDashed} title="Not reached">
        This node has not started in this run.
      </Empty>
    );
  }
  return (
    <Loaded query={query}>
      {(details) => (
        <Tabs
          label="Execution"
          value={tab}
          onChange={setTab}
          tabs={{
            Data: <Data runId={runId} details={details} />,
            Attempts: <Attempts history={details.history} />,
            Log: <Logs runId={runId} path={path} />,
          }}
        />
      )}
    </Loaded>
  );
}

/** How the paths of a node's items begin, up to the first index or key: `each[` for `each/embed`. */
function itemStem(node: string, iterating: (path: string) => boolean): string {
  const ids = node.split("/");
  const depth = ids.findIndex((_, index) => iterating(ids.slice(0, index + 1).join("/")));
  return `${ids.slice(0, depth + 1).join("/")}[`;
}

interface ItemsProps {
  run: Run;
  node: string;
  stem: string;
  selected?: string;
  onPick: (path: string) => void;
}

function Items({ run, node, stem, selected, onPick }: ItemsProps) {
  const [state, setState] = useState("");
  const [typed, setTyped] = useState("");
  const key = useDebounced(typed.trim(), 200);
  const { total = 0, counts = {} } = run.nodes[node] ?? {};
  const states = Object.entries(counts).map(
    ([name, count]) => [name, `${humanize(name)} (${formatCount(count)})`] as const,
  );
  return (
    <>
      <div className="pair item-filters">
        <Select
          label="Items by state"
          value={state}
          options={[["", `All (${formatCount(total)})`], ...states]}
          onChange={setState}
        />
        <SearchInput label="Index or key" value={typed} onChange={setTyped} />
      </div>
      <RecordList
        key={`${state} ${key}`}
        label="Items"
        runId={run.run_id}
        filter={{ node, state, prefix: key && stem + key }}
        selected={selected}
        onPick={({ path }) => onPick(path)}
      >
        {(record) => (
          <>
            <StateIcon state={record.state} />
            <span className="record-path">{record.path}</span>
            <span className="record-time">{record.reused ? "reused" : <Duration of={record} />}</span>
          </>
        )}
      </RecordList>
    </>
  );
}

export function withoutIndexes(path: string): string {
  return path.replace(/\[.*?\](?=\/|$)/g, "");
}

interface NodeResultsProps {
  run: Run;
  nodes: Map<string, GraphNode>;
  /** A node of the graph, or one execution of it. */
  path: string;
  onPick: (path: string) => void;
}

export function NodeResults({ run, nodes, path, onPick }: NodeResultsProps) {
  const name = withoutIndexes(path);
  const iterating = (at: string) =>
    nodes.get(at)?.container === "loop" || nodes.get(at)?.spec.for_each !== undefined;
  const stem = itemStem(name, iterating);
  const hasItems = stem !== "[" && !(nodes.get(name)?.container === "loop" && stem === `${name}[`);
  const isItem = path !== name;
  return (
    <>
      {hasItems && (
        <div className={isItem ? "items short" : "items"}>
          <Items key={name} run={run} node={name} stem={stem} selected={path} onPick={onPick} />
        </div>
      )}
      {(isItem || !hasItems) && <Execution runId={run.run_id} path={path} />}
    </>
  );
}

interface NodeInspectorProps extends NodeResultsProps {
  onClose: () => void;
  onRerun?: (path: string) => void;
}

export function NodeInspector({ onClose, onRerun, ...results }: NodeInspectorProps) {
  const { run, nodes, path, onPick } = results;
  const name = withoutIndexes(path);
  const node = nodes.get(name);
  const isServed = useIsServed(run);
  return (
    <aside className="panel" aria-label="Node in this run">
      <header className="panel-head">
        {path !== name ? (
          <IconButton icon={ArrowLeft} label="All items" onClick={() => onPick(name)} />
        ) : (
          <NodeIcon of={node?.definition ?? TASK} />
        )}
        <h2 title={path}>
          {path}
          <small>{node?.definition?.label ?? node?.type}</small>
        </h2>
        <IconButton icon={X} label="Close panel" onClick={onClose} />
      </header>
      <NodeResults {...results} />
      <footer className="panel-foot">
        {isServed && (
          <Link className="button plain small" to={flowPage(run.flow, name)}>
            <Pencil /> Open in designer
          </Link>
        )}
        {onRerun && (
          <Button small icon={RotateCcw} onClick={() => onRerun(name)}>
            Rerun from here
          </Button>
        )}
      </footer>
    </aside>
  );
}
