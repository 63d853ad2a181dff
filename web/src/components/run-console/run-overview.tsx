/** The side panel while no node is chosen: what the run gave, what it was given, and where it came from. */

import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { CopyButton, Facts, Section } from "@/components/ui/form";
import { Ago } from "@/components/ui/time";
import { formatCount, formatMoment, humanize } from "@/lib/format";
import { asText } from "@/lib/json";
import { runPage } from "@/lib/routes";
import type { Run } from "./run-queries";
import { Values } from "./values";

/** Empty when no model was called. */
export function formatUsage({ input_tokens, output_tokens, cost_usd }: Schemas["Usage"]): string {
  const cost = cost_usd ? `, $${cost_usd < 1 ? cost_usd.toPrecision(2) : cost_usd.toFixed(2)}` : "";
  return input_tokens + output_tokens > 0
    ? `${formatCount(input_tokens)} in, ${formatCount(output_tokens)} out${cost}`
    : "";
}

function RunLink({ id }: { id: string }) {
  return (
    <Link className="link mono" to={runPage(id)}>
      {id}
    </Link>
  );
}

export function RunOverview({ run }: { run: Run }) {
  const none =
    run.state === "completed"
      ? "This flow declares no outputs. Choose a node to see its result."
      : `None yet. Choose a ${run.is_durable ? "call" : "node"} to see how far it has come.`;
  return (
    <aside className="panel" aria-label="Run overview">
      <div className="sections">
        <Section title="Outputs">
          <Values values={run.outputs} source={{ runId: run.run_id }} none={none} />
        </Section>
        {Object.keys(run.params).length > 0 && (
          <Section title="Parameters">
            <Facts
              facts={Object.fromEntries(
                Object.entries(run.params).map(([name, value]) => [
                  name,
                  <code key={name} className="clamped" title={asText(value)}>
                    {asText(value)}
                  </code>,
                ]),
              )}
            />
          </Section>
        )}
        {run.actions.length > 0 && (
          <Section title="Who did what">
            <ol className="run-actions">
              {run.actions.toReversed().map(({ at, by, action, path }) => (
                <li key={`${at} ${path}`}>
                  <strong>{by}</strong> {action} {path ? <code>{path}</code> : "the run"}{" "}
                  <span className="muted">
                    <Ago moment={at} />
                  </span>
                </li>
              ))}
            </ol>
          </Section>
        )}
        <Section title="Details">
          <Facts
            facts={{
              Run: (
                <span className="row">
                  <span className="mono">{run.run_id}</span>
                  <CopyButton label="Copy the run's id" text={run.run_id} />
                </span>
              ),
              Trigger: humanize(run.trigger),
              "Started by": run.started_by,
              "Called by": run.called_by && <RunLink id={run.called_by} />,
              Environment: run.environment,
              Version: run.version,
              "Deployed by": run.deployed_by,
              "Scheduled for": run.scheduled_at && formatMoment(run.scheduled_at),
              Started: run.started_at && formatMoment(run.started_at),
              Finished: run.finished_at && formatMoment(run.finished_at),
              Tokens: formatUsage(run.usage),
              "Rerun of": run.rerun_of && <RunLink id={run.rerun_of} />,
              Reruns: run.reruns.length > 0 && run.reruns.map((id) => <RunLink key={id} id={id} />),
            }}
          />
        </Section>
      </div>
    </aside>
  );
}
