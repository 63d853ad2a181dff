/** Rerun with the flow as it is now, after showing what will be reused and what will run, and why. */

import { keepPreviousData, useMutation, useQuery } from "@tanstack/react-query";
import { RotateCcw } from "lucide-react";
import { useState } from "react";
import { useNavigate } from "react-router";
import { api, type Schemas } from "@/api/client";
import { flowQuery } from "@/api/queries";
import { Dialog } from "@/components/ui/dialog";
import { Loading } from "@/components/ui/feedback";
import { Field, Select, SwitchField } from "@/components/ui/form";
import { formatCount } from "@/lib/format";
import { useDebounced } from "@/lib/hooks";
import { formatJson, type Mapping } from "@/lib/json";
import { runPage } from "@/lib/routes";
import { ParamFields } from "./run-dialog";
import type { Run } from "./run-queries";

const STEPS_SHOWN = 200;
const ACTIONS = {
  reuse: { label: "Reuse", summary: "reused", state: "completed" },
  run: { label: "Run", summary: "to run", state: "running" },
  maybe: { label: "Maybe", summary: "to run if their inputs change", state: "pending" },
  skip: { label: "Skip", summary: "skipped", state: "skipped" },
};

function Plan({ steps }: { steps: Schemas["RerunStep"][] }) {
  const totals = Object.entries(ACTIONS).flatMap(([action, { summary }]) => {
    const count = steps.filter((step) => step.action === action).length;
    return count > 0 ? `${formatCount(count)} ${summary}` : [];
  });
  // In a long plan, what will run matters most.
  const shown =
    steps.length > STEPS_SHOWN
      ? steps.toSorted((a, b) => Number(a.action === "reuse") - Number(b.action === "reuse"))
      : steps;
  return (
    <section className="stack" aria-label="Plan">
      <h3>{totals.join(", ")}</h3>
      <ul className="rows plan">
        {shown.slice(0, STEPS_SHOWN).map(({ path, action, reason }) => (
          <li key={path}>
            <span className="badge state" data-state={ACTIONS[action].state}>
              {ACTIONS[action].label}
            </span>
            <code>{path}</code>
            <span className="muted push">{reason}</span>
          </li>
        ))}
        {steps.length > STEPS_SHOWN && (
          <li className="muted">and {formatCount(steps.length - STEPS_SHOWN)} more</li>
        )}
      </ul>
    </section>
  );
}

export function RerunDialog({ run, from, onClose }: { run: Run; from: string; onClose: () => void }) {
  const [params, setParams] = useState<Mapping>({});
  const [fromNode, setFromNode] = useState(from);
  const [onlyFailed, setOnlyFailed] = useState(false);
  const navigate = useNavigate();
  const flow = useQuery(flowQuery(run.flow));
  const path = { run_id: run.run_id };
  const request = (given: Mapping) => ({
    path,
    body: { params: given, from_node: fromNode || undefined, only_failed: onlyFailed },
  });
  const settled = useDebounced(params, 400);
  const plan = useQuery({
    queryKey: ["rerun", run.run_id, formatJson(settled), fromNode, onlyFailed],
    queryFn: ({ signal }) => api("post", "/runs/{run_id}/rerun/preview", { ...request(settled), signal }),
    placeholderData: keepPreviousData,
    gcTime: 0,
  });
  const rerun = useMutation({
    mutationFn: () => api("post", "/runs/{run_id}/rerun", request(params)),
    meta: { showsError: true },
    onSuccess: ({ run_id }) => navigate(runPage(run_id)),
  });
  return (
    <Dialog
      title={`Rerun ${run.flow}`}
      description="A new run of the flow as it is now. A result is reused if its code, settings and inputs are unchanged."
      onClose={onClose}
      error={rerun.error ?? plan.error}
      action={{ label: "Start rerun", icon: RotateCcw, run: rerun.mutate, busy: rerun.isPending }}
    >
      <Field label="Run again from">
        <Select
          label="Run again from"
          value={fromNode}
          options={[["", "Only what has changed or failed"], ...Object.keys(run.nodes)]}
          onChange={setFromNode}
        />
      </Field>
      <SwitchField
        label="Only what failed"
        help="Keep finished results although their code has changed."
        checked={onlyFailed}
        onChange={setOnlyFailed}
      />
      {plan.isPending && <Loading />}
      {plan.data && <Plan steps={plan.data.items} />}
      {Object.keys(flow.data?.params ?? {}).length > 0 && <h3>Parameters to change</h3>}
      <ParamFields
        params={flow.data?.params ?? {}}
        previous={run.params}
        values={params}
        onChange={setParams}
      />
    </Dialog>
  );
}
