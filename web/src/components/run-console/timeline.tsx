/** When each node and loop item ran, as bars on the run's own clock. */

import { StateIcon } from "@/components/ui/state";
import { Duration, isUnderWay } from "@/components/ui/time";
import { formatDuration } from "@/lib/format";
import { useNow } from "@/lib/hooks";
import { RecordList } from "./record-list";
import { type Run, recordPages } from "./run-queries";

interface TimelineProps {
  run: Run;
  selected?: string;
  onPick: (path: string) => void;
}

export function Timeline({ run, selected, onPick }: TimelineProps) {
  const live = isUnderWay(run.state) && !run.interrupted;
  const now = useNow(live ? 1000 : null);
  const start = Date.parse(run.started_at ?? run.created_at);
  const end = !live && run.finished_at ? Date.parse(run.finished_at) : now;
  const span = Math.max(end - start, 1);
  const percent = (moment: string | null) =>
    Math.min(100, Math.max(0, (((moment ? Date.parse(moment) : end) - start) / span) * 100));
  return (
    <div className="timeline">
      <div className="timeline-axis" aria-hidden>
        {[0, 1, 2, 3].map((quarter) => (
          <span key={quarter}>{quarter === 0 ? "0" : formatDuration((span * quarter) / 4)}</span>
        ))}
      </div>
      <RecordList
        label="Timeline"
        run={run}
        pageQuery={recordPages(run.run_id, {})}
        selected={selected}
        onPick={onPick}
      >
        {(record) => (
          <>
            <StateIcon state={record.state} />
            <span className="record-path" title={record.path}>
              {record.path}
            </span>
            <span className="track">
              {record.started_at && (
                <span
                  className="bar"
                  data-state={record.state}
                  style={{
                    left: `${percent(record.started_at)}%`,
                    width: `${percent(record.finished_at) - percent(record.started_at)}%`,
                  }}
                />
              )}
            </span>
            <span className="record-time">{record.reused ? "reused" : <Duration of={record} />}</span>
          </>
        )}
      </RecordList>
    </div>
  );
}
