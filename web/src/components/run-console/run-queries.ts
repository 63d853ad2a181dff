/** What the console asks of one run, kept current by the run's event stream. */

import { queryOptions, useMutation, useMutationState, useQuery } from "@tanstack/react-query";
import { useEffect, useEffectEvent } from "react";
import { api, apiUrl, type Schemas } from "@/api/client";
import { flowsQuery, queryClient } from "@/api/queries";
import { shellWord } from "@/components/ui/command";
import type { State } from "@/components/ui/state";
import { isUnderWay } from "@/components/ui/time";
import type { Mapping } from "@/lib/json";

export type Run = Schemas["RunDetails"];

const REFRESH_GAP_MILLISECONDS = 250;
const POLL_MILLISECONDS = 3000;

function refreshRun(runId: string): Promise<void> {
  return queryClient.invalidateQueries({ queryKey: ["run", runId] });
}

export function runQuery(runId: string) {
  return queryOptions({
    queryKey: ["run", runId, "details"],
    queryFn: () => api("get", "/runs/{run_id}/details", { path: { run_id: runId } }),
  });
}

export function nodeQuery(runId: string, path: string) {
  return queryOptions({
    queryKey: ["run", runId, "node", path],
    queryFn: () => api("get", "/runs/{run_id}/node", { path: { run_id: runId }, query: { path } }),
    gcTime: 0,
  });
}

export function useRun(runId: string) {
  // No event tells that its process has died or that it has been resumed, and a proxy may hold events back.
  const query = useQuery({ ...runQuery(runId), refetchInterval: POLL_MILLISECONDS });
  const live = query.data !== undefined && isUnderWay(query.data.state);
  const lastEvent = useEffectEvent(() => query.data?.last_event_id);
  const ending = query.data?.finished_at;

  useEffect(() => {
    if (ending) return () => void refreshRun(runId);
  }, [runId, ending]);

  useEffect(() => {
    if (!live) return;
    // However many events arrive, one refresh is under way at a time, and the last event gets one.
    let [stale, refreshing] = [false, false];
    const refresh = async () => {
      stale = true;
      if (refreshing) return;
      refreshing = true;
      while (stale) {
        stale = false;
        await refreshRun(runId);
        await new Promise((resolve) => setTimeout(resolve, REFRESH_GAP_MILLISECONDS));
      }
      refreshing = false;
    };
    const events = new EventSource(
      apiUrl("/runs/{run_id}/events", { path: { run_id: runId }, query: { after: lastEvent() } }),
    );
    for (const kind of ["node", "log", "usage", "run", "end"]) events.addEventListener(kind, refresh);
    return () => {
      events.close();
      void refresh();
    };
  }, [runId, live]);
  return query;
}

/** False for a run that the command line or the API started from a flow outside the served folder. */
export function useHasFile({ flow }: Run): boolean {
  return useQuery(flowsQuery).data?.items.some(({ name, file }) => name === flow && file) ?? false;
}

export function useRunAction(
  runId: string,
  action: "cancel" | "resume" | "signal" | "messages",
  meta?: { showsError: boolean },
) {
  return useMutation({
    meta,
    mutationKey: [action, runId],
    mutationFn: (body: Mapping | undefined) =>
      api("post", `/runs/{run_id}/${action}`, { path: { run_id: runId }, body }),
    onSettled: () =>
      Promise.all([refreshRun(runId), queryClient.invalidateQueries({ queryKey: ["approvals"] })]),
  });
}

/** The edits that the latest resume from this tab did not take up. */
export function useResumeWarnings(runId: string): string[] {
  const answers = useMutationState({
    filters: { mutationKey: ["resume", runId] },
    select: ({ state }) => state.data as Schemas["RunReceipt"] | undefined,
  });
  return answers.at(-1)?.warnings ?? [];
}

export function resumeCommand(runId: string): string {
  return `dagy resume ${shellWord(runId)}`;
}

export type ShownRecord<Record> = Omit<Record, "state"> & { state: State };

/** A record as it should be told: an approval by its decision, and nothing as running in a dead process. */
export function shownRecord<Record extends Schemas["NodeRecord"]>(
  record: Record,
  run: Run,
): ShownRecord<Record> {
  const isCutShort = run.interrupted && record.state === "running";
  const state: State = record.decision ?? (isCutShort ? "interrupted" : record.state);
  return { ...record, state };
}

export const PAGE_SIZE = 200;

function pageQuery<Record>(
  runId: string,
  about: unknown,
  fetchPage: (range: Range, signal: AbortSignal) => Promise<{ items: Record[]; total: number }>,
) {
  return (page: number) => ({
    queryKey: ["run", runId, "records", about, page],
    queryFn: ({ signal }: { signal: AbortSignal }) =>
      fetchPage({ limit: PAGE_SIZE, offset: page * PAGE_SIZE }, signal),
    staleTime: POLL_MILLISECONDS,
    gcTime: 30_000,
  });
}

type Range = { limit: number; offset: number };
export type PageQuery<Record> = ReturnType<ReturnType<typeof pageQuery<Record>>>;

export function recordPages(runId: string, filter: { node?: string; prefix?: string; state?: string }) {
  return pageQuery(runId, filter, (range, signal) =>
    api("get", "/runs/{run_id}/nodes", { path: { run_id: runId }, query: { ...filter, ...range }, signal }),
  );
}

export function callPages(runId: string) {
  return pageQuery(runId, "calls", (query, signal) =>
    api("get", "/runs/{run_id}/calls", { path: { run_id: runId }, query, signal }),
  );
}
