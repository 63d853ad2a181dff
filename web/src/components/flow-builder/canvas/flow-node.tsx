/** A node on the canvas: a card, or a container around a loop's body, with its typed handles. */

import { Handle, type NodeProps } from "@xyflow/react";
import { CircleAlert, CircleHelp, Diamond, History, Layers, TriangleAlert } from "lucide-react";
import { memo } from "react";
import { StateIcon } from "@/components/ui/state";
import { Duration } from "@/components/ui/time";
import { formatCount } from "@/lib/format";
import { isOutbound, NEW_RESULT_PORT } from "../document/ports";
import { NodeIcon, tint } from "../library/node-icon";
import { hidePortTooltip, showPortTooltip } from "./port-tooltip";
import { type CanvasNode, HANDLE_SIZE, handleSide, type NodeView } from "./serializer";

function Handles({ ports, connectable }: { ports: NodeView["ports"]; connectable: boolean }) {
  const shown = connectable ? ports : ports.filter(({ port }) => port.handle !== NEW_RESULT_PORT.handle);
  return shown.map(({ port, x, y, alone, connected, holds }) => (
    <Handle
      key={port.handle}
      id={port.handle}
      type={isOutbound(port) ? "source" : "target"}
      position={handleSide(port)}
      isConnectable={connectable}
      className={`port${connected || holds ? " connected" : ""}${port.required ? " required" : ""}`}
      style={{ left: x - HANDLE_SIZE / 2, top: y - HANDLE_SIZE / 2 }}
      data-role={port.role}
      data-type={port.types[0]}
      onMouseEnter={(event) => event.buttons === 0 && showPortTooltip(port, holds, event.currentTarget)}
      onMouseLeave={hidePortTooltip}
      onMouseDown={hidePortTooltip}
    >
      {holds && (
        <span className={`port-caption holds${alone ? " alone" : ""}`}>
          {alone ? holds : `${port.id} = ${holds}`}
        </span>
      )}
      {!holds && (!alone || ["items", "variable", "result"].includes(port.role)) && (
        <span className="port-caption">
          {port.role === "variable" || port.id === "+" ? port.name : port.id.replace(/_(in|out)$/, "")}
        </span>
      )}
    </Handle>
  ));
}

function Progress({ run }: { run: NonNullable<NodeView["run"]> }) {
  const { state, counts, decisions, total, planned } = run;
  if (total > 1 || planned !== total) {
    const notable = {
      failed: (counts.failed ?? 0) + (counts.timed_out ?? 0),
      waiting: state === "waiting" && counts.waiting,
      skipped: state === "skipped" && counts.skipped,
      rejected: decisions.rejected,
    };
    const [word, count] = Object.entries(notable).find(([, number]) => number) ?? [];
    if (count && state !== "running") return `${formatCount(count)} ${word}`;
    const done = formatCount((counts.completed ?? 0) + (counts.skipped ?? 0) + notable.failed);
    return planned === null ? `${done} done` : `${done}/${formatCount(planned)}`;
  }
  if (state === "skipped" || state === "rejected") return state;
  return run.reused > 0 ? "reused" : decisions.approved ? "approved" : <Duration of={run} />;
}

function Heading({ data }: { data: NodeView }) {
  const { problem, run } = data;
  const ProblemIcon = problem?.severity === "error" ? CircleAlert : TriangleAlert;
  return (
    <div className="node-head">
      <NodeIcon of={data} />
      <div className="node-text">
        <div className="node-title">
          <span title={data.id}>{data.id}</span>
          {data.conditional && <Diamond aria-label="Runs on a condition" role="img" />}
          {data.mapped && <Layers aria-label="Runs for each item" role="img" />}
          {data.unknown && <CircleHelp aria-label="Unknown type" role="img" />}
        </div>
        <div className="node-caption" title={data.caption}>
          {data.caption}
        </div>
      </div>
      {problem && (
        <span className={`node-problem ${problem.severity}`} title={problem.cause}>
          <ProblemIcon aria-label={problem.severity} role="img" />
        </span>
      )}
      {run && (
        <div className="node-run">
          {run.reused === run.total && run.state === "completed" ? (
            <History className="state-icon" data-state="completed" aria-label="reused" role="img" />
          ) : (
            <StateIcon state={run.state} />
          )}
          <span>
            <Progress run={run} />
          </span>
        </div>
      )}
    </div>
  );
}

function Frame({ type, data, isConnectable }: NodeProps<CanvasNode>) {
  const classes = ["node", type, data.unknown && "unknown", data.mapped && "mapped"];
  return (
    <>
      <div
        className={classes.filter(Boolean).join(" ")}
        style={tint(data.color)}
        data-state={data.run?.state}
      >
        <Heading data={data} />
        {type === "container" && <div className="container-body">{data.empty && "Drag nodes in here"}</div>}
      </div>
      <Handles ports={data.ports} connectable={isConnectable} />
    </>
  );
}

/** Its position is the wrapper's business, so a drag does not draw it again. */
export const FlowNode = memo(Frame, (a, b) => a.data === b.data && a.isConnectable === b.isConnectable);
