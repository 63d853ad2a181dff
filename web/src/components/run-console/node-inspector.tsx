/** The side panel of a node in a run: its loop items if it has any, and one execution's data, attempts and log. */

import { useQuery } from "@tanstack/react-query";
import { ArrowLeft, CircleDashed, Pencil, RotateCcw, X } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";
import { hasStatus, type Schemas } from "@/api/client";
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
import { nodeQuery, type Run, recordPages, shownRecord, useHasFile } from "./run-queries";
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
              Took: attempt.started_at && attempt.state !== "interrupted" && <Duration of={attempt} />,
            }}
          />
          {attempt.error && <Failure error={attempt.error} />}
        </Section>
      ))}
    </div>
  );
}

function Data({ run, details }: { run: Run; details: Details }) {
  const { path, error, reason, usage, answered_by } = details;
  const [runId, shown] = [run.run_id, shownRecord(details, run)];
  const notes = [
    answered_by && `by ${answered_by}`,
    details.attempts > 1 && plural(details.attempts, "attempt"),
    formatUsage(usage) && `tokens ${formatUsage(usage)}`,
  ];
  return (
    <div className="sections">
      <div className="stack lead">
        <div className="row muted">
          <StateBadge state={shown.state} />
          {details.reused ? <span className="badge accent">Reused</span> : <Duration of={shown} />}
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

function Execution({ run, path }: { run: Run; path: string }) {
  const runId = run.run_id;
  const [tab, setTab] = useState("Data");
  const query = useQuery(nodeQuery(runId, path));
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
            Data: <Data run={run} details={details} />,
            Attempts: <Attempts history={details.history} />,
            Log: <Logs run={run} path={path} />,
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
  const { total = 0, counts = {}, decisions = {} } = run.nodes[node] ?? {};
  const states = Object.entries({ ...counts, ...decisions }).map(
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
        run={run}
        pageQuery={recordPages(run.run_id, { node, state, prefix: key && stem + key })}
        selected={selected}
        onPick={onPick}
      >
        {(record) => (
          <>
            <StateIcon state={record.state} />
            <span className="record-path">{record.path}</span>
            <span className="record-time">
              {record.decision ?? (record.reused ? "reused" : <Duration of={record} />)}
            </span>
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
  // A map that is in no loop has one execution of its own, beside those of its items.
  const hasExecution = path !== name || !hasItems || stem === `${name}[`;
  const whole = nodes.has(name) && path.endsWith("]") && path.slice(0, path.lastIndexOf("["));
  return (
    <>
      {hasItems && (
        <div className={hasExecution ? "items short" : "items"}>
          <Items key={name} run={run} node={name} stem={stem} selected={path} onPick={onPick} />
        </div>
      )}
      {whole && whole !== name && (
        <button type="button" className="link whole" onClick={() => onPick(whole)}>
          The result of all of {whole}
        </button>
      )}
      {hasExecution && <Execution run={run} path={path} />}
    </>
  );
}

interface NodeInspectorProps extends NodeResultsProps {
  onClose: () => void;
  onRerun: (path: string) => void;
  rerunRefusal: string | false;
}

export function NodeInspector({ onClose, onRerun, rerunRefusal, ...results }: NodeInspectorProps) {
  const { run, nodes, path, onPick } = results;
  const name = withoutIndexes(path);
  const node = nodes.get(name);
  const hasFile = useHasFile(run);
  return (
    <aside className="panel" aria-label="Node in this run">
      <header className="panel-head">
        {node && path !== name ? (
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
        {hasFile && node && (
          <Link className="button plain small" to={flowPage(run.flow, name)}>
            <Pencil /> Open in designer
          </Link>
        )}
        <Button small icon={RotateCcw} disabledBecause={rerunRefusal} onClick={() => onRerun(path)}>
          Rerun from here
        </Button>
      </footer>
    </aside>
  );
}
