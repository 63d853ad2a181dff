/** A durable run as the calls that it has made, in order, each below the one that made it. */

import { StateIcon } from "@/components/ui/state";
import { Duration } from "@/components/ui/time";
import { RecordList } from "./record-list";
import { callPages, type Run } from "./run-queries";

const DEEPEST_INDENT = 12;

export function Calls({
  run,
  selected,
  onPick,
}: {
  run: Run;
  selected?: string;
  onPick: (path: string) => void;
}) {
  return (
    <RecordList label="Calls" run={run} pageQuery={callPages(run.run_id)} selected={selected} onPick={onPick}>
      {(call) => {
        const given = Object.entries(call.arguments)
          .map(([name, value]) => `${name}=${value}`)
          .join(", ");
        return (
          <>
            <span className="indent" style={{ width: 20 * Math.min(call.depth, DEEPEST_INDENT) }} />
            <StateIcon state={call.state} />
            <span className="record-path" title={given}>
              <strong>{call.name}</strong>
              <span className="muted">({given})</span>
            </span>
            {call.error && <span className="call-error">{call.error.type}</span>}
            <span className="record-time">
              {call.decision ?? (call.reused ? "reused" : <Duration of={call} />)}
            </span>
          </>
        );
      }}
    </RecordList>
  );
}
