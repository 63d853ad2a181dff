/** The open flow's latest run. The Last run tab keeps it current. */

import { useQuery } from "@tanstack/react-query";
import { type Run, runQuery } from "@/components/run-console/run-queries";
import { useFile } from "./flow-file";

export function useLastRun(): Run | undefined {
  const runId = useFile((state) => state.flow.last_run?.run_id);
  return useQuery({ ...runQuery(runId ?? ""), enabled: runId !== undefined }).data;
}
