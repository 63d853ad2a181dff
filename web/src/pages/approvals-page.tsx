/** Every approval that waits, in every run, each with what is to be approved. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Inbox } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { approvalsQuery } from "@/api/queries";
import { Request } from "@/components/run-console/request";
import { resumeCommand } from "@/components/run-console/run-queries";
import { useSteadyRows } from "@/components/run-console/steady-rows";
import { Button } from "@/components/ui/button";
import { Command } from "@/components/ui/command";
import { Empty, Loaded } from "@/components/ui/feedback";
import { Page } from "@/components/ui/page";
import { Ago } from "@/components/ui/time";
import { formatCount } from "@/lib/format";
import { runPage } from "@/lib/routes";

type Approval = Schemas["Approval"];

const AT_ONCE = 50;
const MOST_AT_ONCE = 1000;

function Place({ approval: { run_id, flow, path, environment, started_by, since } }: { approval: Approval }) {
  return (
    <>
      <Link className="link" to={runPage(run_id, path)}>
        {flow} · {path}
      </Link>
      {environment && ` · in ${environment}`}
      {started_by && ` · started by ${started_by}`}
      {since && (
        <span className="asked">
          Asked <Ago moment={since} />
        </span>
      )}
    </>
  );
}

function Approvals({ items }: { items: Approval[] }) {
  const { rows } = useSteadyRows(items, ({ run_id, path }) => `${run_id} ${path}`);
  if (rows.length === 0) {
    return (
      <Empty icon={Inbox} title="Nothing waits for an approval">
        When a run asks for one, it appears here.
      </Empty>
    );
  }
  return (
    <ul className="card requests" aria-label="Approvals">
      {rows.map(({ key, item, isGone }) => (
        <Request key={key} runId={item.run_id} wait={item} isGone={isGone} place={<Place approval={item} />}>
          {!item.is_served && (
            <p className="help">
              This server does not have the flow's code. Unless a worker of yours has it, continue the run
              after the answer, where it was started: <Command text={resumeCommand(item.run_id)} />
            </p>
          )}
        </Request>
      ))}
    </ul>
  );
}

export function ApprovalsPage() {
  const [limit, setLimit] = useState(AT_ONCE);
  const approvals = useQuery({
    ...approvalsQuery(limit),
    refetchInterval: 2000,
    placeholderData: keepPreviousData,
    gcTime: 0,
  });
  const unshown = (approvals.data?.total ?? 0) - limit;
  return (
    <Page title="Approvals" about="What runs are waiting to have approved, oldest first.">
      <Loaded query={approvals}>{({ items }) => <Approvals items={items} />}</Loaded>
      {unshown > 0 && (
        <div className="row muted">
          <Button
            disabledBecause={limit >= MOST_AT_ONCE && "The rest appear as these are answered."}
            onClick={() => setLimit(limit + AT_ONCE)}
          >
            Show more
          </Button>
          {formatCount(unshown)} are not shown.
        </div>
      )}
    </Page>
  );
}
