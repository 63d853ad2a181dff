/** The page of one run. */

import { useParams } from "react-router";
import { useCatalogue } from "@/components/flow-builder/library/node-registry-client";
import { RunConsole } from "@/components/run-console/run-console";
import { useRun } from "@/components/run-console/run-queries";
import { Loaded, Loading } from "@/components/ui/feedback";

export function RunPage() {
  const { runId = "" } = useParams();
  const run = useRun(runId);
  const { catalogue, settled } = useCatalogue();
  if (!settled) return <Loading />;
  return (
    <Loaded query={run}>{(details) => <RunConsole key={runId} run={details} catalogue={catalogue} />}</Loaded>
  );
}
