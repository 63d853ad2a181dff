/** A run's agents and chats as a conversation, with their tool calls, approvals, tokens and cost. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Bot, MessageSquare, UserCheck, Wrench } from "lucide-react";
import { Fragment, useLayoutEffect, useRef } from "react";
import { api, type Schemas } from "@/api/client";
import { Empty, Loaded } from "@/components/ui/feedback";
import { StateBadge } from "@/components/ui/state";
import { formatCount } from "@/lib/format";
import { asText } from "@/lib/json";
import "@/styles/conversation.css";
import { formatUsage } from "./run-overview";
import type { Run } from "./run-queries";

type Turn = Schemas["Turn"];

const TURNS_SHOWN = 500;
const STREAM_MILLISECONDS = 300;
const ICONS = { model: Bot, tool: Wrench, approval: UserCheck };

function Verdict({ answer }: { answer: unknown }) {
  const { approved, comment } = Object(answer) as { approved?: unknown; comment?: unknown };
  return (
    <p>
      <strong>{approved || answer === true ? "Approved" : "Rejected"}</strong>
      {typeof comment === "string" && `: ${comment}`}
    </p>
  );
}

function Said({ run, turn, onPick }: { run: Run; turn: Turn; onPick: (path: string) => void }) {
  const { kind, error } = turn;
  const state = run.interrupted && turn.state === "running" ? "interrupted" : turn.state;
  const hasResult = state === "completed" && (kind === "tool" || (kind === "model" && turn.result !== null));
  const Icon = ICONS[kind];
  const notes = [turn.attempts > 1 && `attempt ${turn.attempts}`, formatUsage(turn.usage)];
  return (
    <li className={`turn ${kind}`}>
      <div className="row muted">
        <Icon />
        <button type="button" className="link" title={turn.path} onClick={() => onPick(turn.path)}>
          {kind === "approval" ? "Approval" : turn.name}
        </button>
        {state !== "completed" && <StateBadge state={state} />}
        {turn.reused && <span className="badge accent">Reused</span>}
        <span>{notes.filter(Boolean).join(" · ")}</span>
      </div>
      {turn.text && <p className="words">{turn.text}</p>}
      {turn.arguments !== null && <code>{asText(turn.arguments)}</code>}
      {hasResult && <code className="result">{asText(turn.result)}</code>}
      {state === "completed" && kind === "approval" && <Verdict answer={turn.result} />}
      {error && state !== "running" && <p className="failure-words">{`${error.type}: ${error.message}`}</p>}
    </li>
  );
}

export function Conversation({ run, onPick }: { run: Run; onPick: (path: string) => void }) {
  const query = useQuery({
    queryKey: ["run", run.run_id, "conversation"],
    queryFn: () =>
      api("get", "/runs/{run_id}/conversation", {
        path: { run_id: run.run_id },
        query: { limit: TURNS_SHOWN },
      }),
    placeholderData: keepPreviousData,
    refetchInterval: run.state === "running" && !run.interrupted && STREAM_MILLISECONDS,
  });
  const list = useRef<HTMLOListElement>(null);
  const isAtEnd = useRef(true);
  // It follows new text, unless the reader has scrolled back.
  useLayoutEffect(() => {
    if (isAtEnd.current) list.current?.scrollTo({ top: list.current.scrollHeight });
  });
  return (
    <Loaded query={query}>
      {({ items, total }) =>
        total === 0 ? (
          <Empty icon={MessageSquare} title="Nothing said yet">
            No model has answered in this run.
          </Empty>
        ) : (
          <ol
            ref={list}
            className="conversation"
            aria-label="Conversation"
            onScroll={({ currentTarget: box }) => {
              isAtEnd.current = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
            }}
          >
            {total > items.length && (
              <li className="muted">{formatCount(total - items.length)} earlier turns are not shown.</li>
            )}
            {items.map((turn) => (
              <Fragment key={turn.path}>
                {turn.prompt && <li className="turn user words">{turn.prompt}</li>}
                <Said run={run} turn={turn} onPick={onPick} />
              </Fragment>
            ))}
          </ol>
        )
      }
    </Loaded>
  );
}
