/** The state of a run or a node, told by shape and word as well as by colour. */

import {
  Ban,
  CircleCheck,
  CircleDashed,
  CircleEllipsis,
  CirclePause,
  CircleX,
  Coins,
  LoaderCircle,
  type LucideIcon,
  RotateCw,
  SkipForward,
  ThumbsDown,
  ThumbsUp,
  TimerOff,
  TriangleAlert,
  Unplug,
} from "lucide-react";
import type { Schemas } from "@/api/client";
import { humanize, plural } from "@/lib/format";

export type State = Schemas["Attempt"]["state"] | "approved" | "rejected";

const ICONS: Record<State, LucideIcon> = {
  pending: CircleDashed,
  queued: CircleEllipsis,
  running: LoaderCircle,
  retrying: RotateCw,
  waiting: CirclePause,
  completed: CircleCheck,
  failed: CircleX,
  timed_out: TimerOff,
  cancelled: Ban,
  skipped: SkipForward,
  interrupted: Unplug,
  out_of_budget: Coins,
  approved: ThumbsUp,
  rejected: ThumbsDown,
};

export function StateIcon({ state }: { state: State }) {
  const Icon = ICONS[state];
  return (
    <Icon
      className={`state-icon${state === "running" ? " spin" : ""}`}
      data-state={state}
      aria-label={state}
      role="img"
    />
  );
}

export function StateBadge({ state }: { state: State }) {
  const Icon = ICONS[state];
  return (
    <span className="badge state" data-state={state}>
      <Icon className={state === "running" ? "spin" : ""} />
      {humanize(state)}
    </span>
  );
}

/** A run as it should be told: one whose process has died is not running, and its clock stands still. */
export function asItStands<Run extends Schemas["RunSummary"]>(run: Run) {
  return { ...run, state: run.interrupted ? ("interrupted" as const) : run.state };
}

export function RunBadge({ run }: { run: Schemas["RunSummary"] }) {
  if (run.state !== "completed" || run.handled_failures === 0)
    return <StateBadge state={asItStands(run).state} />;
  return (
    <span className="badge state" data-state="flawed">
      <TriangleAlert />
      Completed, {plural(run.handled_failures, "failure")}
    </span>
  );
}
