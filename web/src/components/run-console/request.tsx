/** One thing that a run asks of a person, with the means to answer it and, afterwards, who did. */

import { useQuery } from "@tanstack/react-query";
import { Check, Send, UserCheck, X } from "lucide-react";
import { type MouseEvent, type ReactNode, useState } from "react";
import { toast } from "sonner";
import { hasStatus, type Schemas } from "@/api/client";
import { useRefusal } from "@/api/session";
import { AnyInput } from "@/components/flow-builder/fields/inputs";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Field } from "@/components/ui/form";
import { StateIcon } from "@/components/ui/state";
import { Ago } from "@/components/ui/time";
import { ValueView } from "@/components/ui/value-view";
import { humanize } from "@/lib/format";
import { nodeQuery, useRunAction } from "./run-queries";

interface Asked {
  runId: string;
  wait: Schemas["Waiting"];
}

const TOO_LATE = "Your answer was not taken: this was answered already, or is no longer waiting.";

function Decide({ runId, wait }: Asked) {
  const signal = useRunAction(runId, "signal", { showsError: true });
  const disabledBecause = useRefusal("runner") || (signal.isPending && "The answer is on its way.");
  const answer = (approved: boolean) => (click: MouseEvent) => {
    if (click.detail > 1) return; // the rest of a double click, which may have begun on another page
    signal
      .mutateAsync({ node_path: wait.path, value: { approved } })
      .catch((error: Error) => toast.error(hasStatus(error, 409) ? TOO_LATE : error.message));
  };
  return (
    <>
      <Button small icon={X} disabledBecause={disabledBecause} onClick={answer(false)}>
        Reject
      </Button>
      <Button small icon={Check} variant="primary" disabledBecause={disabledBecause} onClick={answer(true)}>
        Approve
      </Button>
    </>
  );
}

function SignalDialog({ runId, wait, onClose }: Asked & { onClose: () => void }) {
  const isMessage = wait.kind === "message";
  const signal = useRunAction(runId, isMessage ? "messages" : "signal", { showsError: true });
  const [value, setValue] = useState<unknown>();
  const address = isMessage ? { topic: wait.input } : { node_path: wait.path };
  const send = () => signal.mutate({ ...address, value: value ?? null }, { onSuccess: onClose });
  return (
    <Dialog
      title={isMessage ? `Message on ${wait.input}` : `Signal ${wait.path}`}
      description={
        isMessage
          ? "The flow receives the value. Messages are read once each, in order."
          : "The value becomes the node's output."
      }
      onClose={onClose}
      error={hasStatus(signal.error, 409) ? new Error(TOO_LATE) : signal.error}
      action={{ label: "Send", run: send, busy: signal.isPending }}
    >
      <Field label="Value">
        <AnyInput label="Value" placeholder="null" value={value} onChange={setValue} />
      </Field>
    </Dialog>
  );
}

function Outcome({ runId, wait }: Asked) {
  const { data, isPending } = useQuery(nodeQuery(runId, wait.path));
  if (isPending) return null;
  const words = data?.answered_by
    ? `${humanize(data.decision ?? "answered")} by ${data.answered_by}`
    : "No longer waiting";
  return (
    <>
      {data?.decision && <StateIcon state={data.decision} />}
      <span className="ellipsis" role="status" title={words}>
        {words}
      </span>
    </>
  );
}

interface RequestProps extends Asked {
  isGone: boolean;
  /** Where it is asked, as a link. */
  place: ReactNode;
  children?: ReactNode;
}

/** It keeps its size once it is answered, so that nothing below it moves. */
export function Request({ isGone, place, children, ...asked }: RequestProps) {
  const { kind, message, input, deadline } = asked.wait;
  const [answering, setAnswering] = useState(false);
  const refusal = useRefusal("runner");
  const isApproval = kind === "approval";
  const controls = isApproval ? (
    <Decide {...asked} />
  ) : (
    <Button small disabledBecause={refusal} onClick={() => setAnswering(true)}>
      Send a {kind}
    </Button>
  );
  return (
    <li className={isGone ? "request gone" : "request"}>
      {isApproval ? <UserCheck /> : <Send />}
      <div className="request-text">
        <strong>
          {message || (isApproval ? "Needs an approval" : `Waits for a ${kind}`)}
          {kind === "message" && ` on ${input}`}
        </strong>
        <p className="muted">{place}</p>
        {deadline && (
          <p className="muted">
            Deadline: <Ago moment={deadline} />
          </p>
        )}
        {input !== null && kind !== "message" && <ValueView value={input} />}
        {children}
      </div>
      <div className="row request-answer">{isGone ? <Outcome {...asked} /> : controls}</div>
      {answering && <SignalDialog {...asked} onClose={() => setAnswering(false)} />}
    </li>
  );
}
