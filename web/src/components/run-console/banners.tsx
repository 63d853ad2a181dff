/** What stands above a run: the requests that it makes of people, and why it is not going on. */

import { useQuery } from "@tanstack/react-query";
import { Clock, Coins } from "lucide-react";
import { useMemo, useState } from "react";
import type { Schemas } from "@/api/client";
import { useRefusal } from "@/api/session";
import { NumberInput } from "@/components/flow-builder/fields/inputs";
import { Button } from "@/components/ui/button";
import { Command } from "@/components/ui/command";
import { Dialog } from "@/components/ui/dialog";
import { Notice } from "@/components/ui/feedback";
import { Field } from "@/components/ui/form";
import { Ago } from "@/components/ui/time";
import { formatCount, formatNames, plural } from "@/lib/format";
import { mapping } from "@/lib/json";
import { Request } from "./request";
import { formatUsage } from "./run-overview";
import { type Run, recordPages, resumeCommand, useResumeWarnings, useRunAction } from "./run-queries";
import { useSteadyRows } from "./steady-rows";

const REQUESTS_AT_ONCE = 20;

interface BannerProps {
  run: Run;
  onPick: (path: string) => void;
}

function Requests({ run, onPick }: BannerProps) {
  const [shown, setShown] = useState(REQUESTS_AT_ONCE);
  const asked = useMemo(
    () => run.waiting.filter(({ kind }) => kind !== "timer" && kind !== "budget"),
    [run.waiting],
  );
  // A message goes to a topic, so the turns of a chat share one row.
  const { rows, dropGone } = useSteadyRows(asked, ({ kind, input, path }) =>
    kind === "message" ? `message ${input}` : path,
  );
  const open = rows.filter((row) => !row.isGone).length;
  if (rows.length === 0) return null;
  return (
    <ul className="requests" aria-label="Waiting for an answer">
      {rows.slice(0, shown).map(({ key, item, isGone }) => (
        <Request
          key={key}
          runId={run.run_id}
          wait={item}
          isGone={isGone}
          place={
            <button type="button" className="link" onClick={() => onPick(item.path)}>
              {item.path}
            </button>
          }
        />
      ))}
      {rows.length > shown && (
        <li className="row more">
          <Button small onClick={() => setShown(shown + REQUESTS_AT_ONCE)}>
            Show more
          </Button>
          <span className="muted">{formatCount(rows.length - shown)} are not shown.</span>
        </li>
      )}
      {/* Answered rows keep their places, and so can push the open ones out of sight. */}
      {open > 0 && open < rows.length && (
        <li className="row more pinned">
          <Button small onClick={dropGone}>
            Hide the answered
          </Button>
          <span className="muted">{formatCount(open)} still waiting.</span>
        </li>
      )}
    </ul>
  );
}

function BudgetDialog({ run, onClose }: { run: Run; onClose: () => void }) {
  const resume = useRunAction(run.run_id, "resume", { showsError: true });
  const spent = { tokens: run.usage.input_tokens + run.usage.output_tokens, usd: run.usage.cost_usd ?? 0 };
  const limits = mapping(run.document.budget);
  const twice = (unit: keyof typeof spent) =>
    unit in limits ? Math.max(Math.ceil(spent[unit] * 200) / 100, Number(limits[unit])) : undefined;
  const [tokens, setTokens] = useState<unknown>(twice("tokens"));
  const [usd, setUsd] = useState<unknown>(twice("usd"));
  const send = () => resume.mutate({ budget: { tokens, usd } }, { onSuccess: onClose });
  // Both are offered, since the flow's file may have gained a limit since the run began.
  const fields = [
    { label: "Tokens in all", whole: true, min: spent.tokens + 1, value: tokens, onChange: setTokens },
    { label: "Dollars in all", min: spent.usd, value: usd, onChange: setUsd },
  ];
  return (
    <Dialog
      title="Raise the budget"
      description={`Tokens so far: ${formatUsage(run.usage) || "none"}.`}
      onClose={onClose}
      error={resume.error}
      action={{ label: "Resume", run: send, busy: resume.isPending }}
    >
      {("usd" in limits ? fields.toReversed() : fields).map((field) => (
        <Field key={field.label} label={field.label}>
          <NumberInput {...field} placeholder="Unchanged" />
        </Field>
      ))}
    </Dialog>
  );
}

/** One raise answers every node that the budget stopped. */
function Budget({ run, stopped }: { run: Run; stopped: string[] }) {
  const [raising, setRaising] = useState(false);
  const raise = (
    <Button small disabledBecause={useRefusal("runner")} onClick={() => setRaising(true)}>
      Raise the budget
    </Button>
  );
  return (
    <Notice tone="warning" icon={Coins} actions={raise}>
      The budget is spent, which has stopped {formatNames(stopped)}.
      {raising && <BudgetDialog run={run} onClose={() => setRaising(false)} />}
    </Notice>
  );
}

function Inspect({ onClick }: { onClick: () => void }) {
  return (
    <Button small onClick={onClick}>
      Inspect
    </Button>
  );
}

function HandledFailures({ run, onPick }: BannerProps) {
  const failed = Object.entries(run.nodes).filter(([, { counts }]) => counts.failed || counts.timed_out);
  const state = failed.some(([, { counts }]) => counts.failed) ? "failed" : "timed_out";
  const records = useQuery(recordPages(run.run_id, { state })(0)).data?.items;
  const first = records?.find(({ path, error }) => error?.node === path);
  return (
    <Notice tone="warning" actions={first && <Inspect onClick={() => onPick(first.path)} />}>
      The run went on after <strong>{plural(run.handled_failures, "failure")}</strong>, in{" "}
      {formatNames(failed.map(([path]) => path))}.
    </Notice>
  );
}

function Failures({ run, onPick }: BannerProps) {
  if (run.state === "completed" && run.handled_failures > 0)
    return <HandledFailures run={run} onPick={onPick} />;
  if (run.state !== "failed" || !run.error) return null;
  const { node, type, message } = run.error;
  return (
    <Notice tone="error" actions={node && <Inspect onClick={() => onPick(node)} />}>
      <span className="clamped">
        <strong>{node ? `${node} failed.` : "The run failed."}</strong> {type}: {message}
      </span>
    </Notice>
  );
}

/** Why a run that has work to do is not doing it, or is doing some although it has stopped. */
function Standstill({ run }: { run: Run }) {
  if (run.still_running.length > 0) {
    return (
      <Notice tone="warning">
        <strong>Still running: {formatNames(run.still_running)}.</strong> Python cannot stop a function on a
        thread, so it goes on until it returns, and its result is dropped. A resume or a rerun waits for that.
      </Notice>
    );
  }
  const needsOwner = run.is_due || run.waiting.length > 0;
  if (run.is_served || !needsOwner) {
    return (
      run.interrupted && <Notice tone="warning">Its process has died. The server is taking it over.</Notice>
    );
  }
  const cause = run.interrupted ? "Its process has died." : run.is_due ? "It is ready to go on." : "";
  return (
    <Notice tone="warning">
      {cause} This server does not have the flow's code. {run.is_due ? "Unless" : "After the wait, unless"} a
      worker of yours has it, continue the run where it was started:
      <Command text={resumeCommand(run.run_id)} />
    </Notice>
  );
}

export function Banners({ run, onPick }: BannerProps) {
  const ofKind = (kind: Schemas["Waiting"]["kind"]) => run.waiting.filter((wait) => wait.kind === kind);
  const [timers, stopped] = [ofKind("timer"), ofKind("budget").map(({ path }) => path)];
  const [soonest] = timers.flatMap(({ deadline }) => deadline ?? []).sort();
  const warnings = useResumeWarnings(run.run_id);
  // The requests come first, so that no other banner can move their buttons.
  return (
    <div className="banners">
      <Requests run={run} onPick={onPick} />
      <Failures run={run} onPick={onPick} />
      <Standstill run={run} />
      {warnings.length > 0 && <Notice tone="warning">{warnings.join(" ")}</Notice>}
      {stopped.length > 0 && <Budget run={run} stopped={stopped} />}
      {soonest && (
        <Notice tone="info" icon={Clock}>
          Sleeping: {formatNames(timers.map(({ path }) => path))}. {timers.length > 1 ? "The first" : "It"}{" "}
          wakes <Ago moment={soonest} />.
        </Notice>
      )}
    </div>
  );
}
