/** The log of a run or of one node. Further lines are fetched as they appear, or are scrolled to. */

import { useQuery } from "@tanstack/react-query";
import { useVirtualizer } from "@tanstack/react-virtual";
import { Download, ScrollText } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { api, apiUrl, type Schemas } from "@/api/client";
import { queryClient } from "@/api/queries";
import { Hint } from "@/components/ui/button";
import { Empty, Loaded } from "@/components/ui/feedback";
import { SearchInput, Switch } from "@/components/ui/form";
import { isUnderWay } from "@/components/ui/time";
import { formatClock, formatMoment } from "@/lib/format";
import { useDebounced } from "@/lib/hooks";
import type { Run } from "./run-queries";

type Page = Schemas["Logs"];

interface LinesProps {
  lines: Page["items"];
  withPaths: boolean;
  /** Keep the last line in view, until the user looks back. */
  following: boolean;
  onLookBack: () => void;
  onNearEnd?: () => void;
}

function Lines({ lines, withPaths, following, onLookBack, onNearEnd }: LinesProps) {
  const scroller = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: lines.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => 22,
    overscan: 20,
  });
  const rows = virtualizer.getVirtualItems();
  const lastSeen = (following || rows.at(-1)?.index === lines.length - 1) && lines.at(-1)?.id;
  useEffect(() => {
    if (lastSeen) onNearEnd?.();
  }, [lastSeen, onNearEnd]);
  const height = virtualizer.getTotalSize();
  useEffect(() => {
    if (following) scroller.current?.scrollTo({ top: height });
  }, [following, height]);
  return (
    <div
      className="logs"
      ref={scroller}
      role="log"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: a scrolling region must be reachable by keyboard
      tabIndex={0}
      onWheel={({ deltaY }) => deltaY < 0 && onLookBack()}
      onPointerDown={onLookBack}
      onKeyDown={({ key }) => ["ArrowUp", "PageUp", "Home"].includes(key) && onLookBack()}
    >
      <div style={{ height }}>
        {rows.map(({ index, start }) => {
          const line = lines[index];
          return (
            line && (
              <div
                key={line.id}
                className="log-line"
                ref={virtualizer.measureElement}
                data-index={index}
                data-level={line.level}
                style={{ transform: `translateY(${start}px)` }}
              >
                <time dateTime={line.at} title={`${formatMoment(line.at)}, ${line.level}`}>
                  {formatClock(line.at)}
                </time>
                {withPaths && (
                  <span className="log-path" title={line.path}>
                    {line.path}
                  </span>
                )}
                <span className="log-message">{line.message.replace(/\n$/, "")}</span>
              </div>
            )
          );
        })}
      </div>
    </div>
  );
}

export function Logs({ run, path }: { run: Run; path?: string }) {
  const [typed, setTyped] = useState("");
  const [following, setFollowing] = useState(isUnderWay(run.state));
  const search = useDebounced(typed, 250);
  const address = { path: { run_id: run.run_id }, query: { path, search } };
  const queryKey = ["run", run.run_id, "logs", path, search];
  const logs = useQuery({
    queryKey,
    async queryFn(): Promise<Page> {
      const known = queryClient.getQueryData<Page>(queryKey)?.items ?? [];
      const query = { ...address.query, after: known.at(-1)?.id, limit: 1000 };
      const { items, next } = await api("get", "/runs/{run_id}/logs", { ...address, query });
      return { items: [...known, ...items], next };
    },
    structuralSharing: false,
  });
  const draw = ({ items, next }: Page) =>
    items.length > 0 ? (
      <Lines
        key={search}
        lines={items}
        withPaths={!path}
        following={following}
        onLookBack={() => setFollowing(false)}
        onNearEnd={next === null ? undefined : logs.refetch}
      />
    ) : (
      <Empty icon={ScrollText} title={search ? "No line matches" : "No log lines"}>
        {search ? `Nothing in the log holds “${search}”.` : "What a node prints or logs appears here."}
      </Empty>
    );
  return (
    <>
      <div className="row log-tools">
        <SearchInput label="Search the log" value={typed} onChange={setTyped} />
        <Switch label="Follow" checked={following} onChange={setFollowing} />
        <span aria-hidden>Follow</span>
        <Hint text="Download the log">
          <a
            className="button quiet icon small"
            aria-label="Download the log"
            href={apiUrl("/runs/{run_id}/logs/download", address)}
            download
          >
            <Download />
          </a>
        </Hint>
      </div>
      <Loaded query={logs}>{draw}</Loaded>
    </>
  );
}
