/** The open flow's latest run or trial. The Last run tab keeps it current. */

import { useQuery } from "@tanstack/react-query";
import { type Run, runQuery } from "@/components/run-console/run-queries";
import { useFile } from "./flow-file";

export function useLastRun(): Run | undefined {
  const runId = useFile((state) => state.flow.latest_run_id ?? undefined);
  return useQuery({ ...runQuery(runId ?? ""), enabled: runId !== undefined }).data;
}
