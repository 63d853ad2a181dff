/** What a run is waiting for, with the means to answer. */

import { Check, Clock, Coins, Send, UserCheck, X } from "lucide-react";
import { useState } from "react";
import type { Schemas } from "@/api/client";
import { useRole } from "@/api/session";
import { AnyInput, NumberInput } from "@/components/flow-builder/fields/inputs";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Notice } from "@/components/ui/feedback";
import { Field } from "@/components/ui/form";
import { Ago } from "@/components/ui/time";
import { formatCount } from "@/lib/format";
import { type Run, useRunAction } from "./run-queries";

type Waiting = Schemas["Waiting"];

const KINDS = {
  approval: { icon: UserCheck, wording: "needs an approval" },
  signal: { icon: Send, wording: "waits for a signal" },
  timer: { icon: Clock, wording: "is sleeping" },
  budget: { icon: Coins, wording: "has reached the token budget" },
};

function SignalDialog({ run, path, onClose }: { run: Run; path: string; onClose: () => void }) {
  const signal = useRunAction(run.run_id, "signal");
  const [value, setValue] = useState<unknown>();
  const send = () => signal.mutate({ node_path: path, value: value ?? null }, { onSuccess: onClose });
  return (
    <Dialog
      title={`Signal ${path}`}
      description="The value becomes the node's output."
      onClose={onClose}
      action={{ label: "Send", run: send, busy: signal.isPending }}
    >
      <Field label="Value">
        <AnyInput label="Value" placeholder="null" value={value} onChange={setValue} />
      </Field>
    </Dialog>
  );
}

function BudgetDialog({ run, onClose }: { run: Run; onClose: () => void }) {
  const resume = useRunAction(run.run_id, "resume");
  const spent = run.usage.input_tokens + run.usage.output_tokens;
  const [tokens, setTokens] = useState<unknown>(spent * 2);
  const send = () => resume.mutate({ budget: { tokens } }, { onSuccess: onClose });
  return (
    <Dialog
      title="Raise the budget"
      description={`${formatCount(spent)} tokens are spent so far.`}
      onClose={onClose}
      action={{ label: "Resume", run: send, busy: resume.isPending }}
    >
      <Field label="Tokens in all" required>
        <NumberInput label="Tokens in all" whole min={spent + 1} value={tokens} onChange={setTokens} />
      </Field>
    </Dialog>
  );
}

export function WaitingNotice({
  run,
  waiting,
  onPick,
}: {
  run: Run;
  waiting: Waiting;
  onPick: (path: string) => void;
}) {
  const { path, kind, message, deadline } = waiting;
  const signal = useRunAction(run.run_id, "signal");
  const [asking, setAsking] = useState(false);
  const canAnswer = useRole("runner");
  const answer = (approved: boolean) => signal.mutate({ node_path: path, value: { approved } });
  const actions = {
    approval: (
      <>
        <Button
          small
          icon={X}
          disabledBecause={signal.isPending && "The answer is on its way."}
          onClick={() => answer(false)}
        >
          Reject
        </Button>
        <Button
          small
          icon={Check}
          variant="primary"
          disabledBecause={signal.isPending && "The answer is on its way."}
          onClick={() => answer(true)}
        >
          Approve
        </Button>
      </>
    ),
    signal: (
      <Button small onClick={() => setAsking(true)}>
        Send a signal
      </Button>
    ),
    budget: (
      <Button small onClick={() => setAsking(true)}>
        Raise the budget
      </Button>
    ),
    timer: null,
  };
  const Ask = kind === "budget" ? BudgetDialog : SignalDialog;
  return (
    <Notice tone="warning" icon={KINDS[kind].icon} actions={canAnswer && actions[kind]}>
      <button type="button" className="link" onClick={() => onPick(path)}>
        {path}
      </button>{" "}
      {KINDS[kind].wording}
      {message && (
        <>
          : <strong>{message}</strong>
        </>
      )}
      {deadline && (
        <span className="muted">
          {" · ends "}
          <Ago moment={deadline} />
        </span>
      )}
      {asking && <Ask run={run} path={path} onClose={() => setAsking(false)} />}
    </Notice>
  );
}
