/** The schedules and webhooks of deployed flows. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { CalendarClock, Rewind } from "lucide-react";
import { useState } from "react";
import { Link, useNavigate } from "react-router";
import { api, type Schemas } from "@/api/client";
import { queryClient } from "@/api/queries";
import { useOutage, useRefusal } from "@/api/session";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Empty, Loaded } from "@/components/ui/feedback";
import { Switch, SwitchField, TextField } from "@/components/ui/form";
import { ListTable, Page } from "@/components/ui/page";
import { Ago } from "@/components/ui/time";
import { formatMoment, plural } from "@/lib/format";
import { runsPage } from "@/lib/routes";
import { EventTriggers, eventTriggersQuery } from "./event-triggers";
import { TriggerMenu, TriggerOwner } from "./trigger-cells";

type Schedule = Schemas["Schedule"];

function BackfillDialog({ schedule, onClose }: { schedule: Schedule; onClose: () => void }) {
  const [start, setStart] = useState("");
  const [end, setEnd] = useState("");
  const [redo, setRedo] = useState(false);
  const navigate = useNavigate();
  const backfill = (dry_run: boolean) =>
    api("post", "/schedules/{schedule_id}/backfill", {
      path: { schedule_id: schedule.id },
      body: { start, end, dry_run, redo },
    });
  const preview = useQuery({
    queryKey: ["backfill", schedule.id, start, end, redo],
    queryFn: () => backfill(true),
    enabled: start !== "" && end !== "",
    gcTime: 0,
  });
  const fire = useMutation({
    mutationFn: () => backfill(false),
    meta: { showsError: true },
    onSuccess: () => navigate(runsPage(schedule.flow)),
  });
  const isRefused = preview.error?.message.startsWith("`start`");
  const missing = preview.data?.items.filter((tick) => tick.created).length ?? 0;
  return (
    <Dialog
      title={`Backfill ${schedule.flow}`}
      description={`Start a run for each past tick in a range that has none. Times are in ${schedule.timezone}.`}
      onClose={onClose}
      error={
        fire.error ?? (isRefused ? new Error("From must lie in the past, and not after To.") : preview.error)
      }
      action={{
        label: `Start ${plural(missing, "run")}`,
        run: fire.mutate,
        busy: fire.isPending,
        disabledBecause: missing === 0 && "No tick in this range is left to run.",
      }}
    >
      <div className="pair">
        <TextField label="From" type="datetime-local" required value={start} onChange={setStart} />
        <TextField label="To" type="datetime-local" required value={end} onChange={setEnd} />
      </div>
      <SwitchField
        label="Redo ticks that have run"
        help="Start a new run for each tick whose run has ended, too."
        checked={redo}
        onChange={setRedo}
      />
      {preview.data && (
        <p className="help">
          The range holds {plural(preview.data.total, "tick")}; {preview.data.total - missing} of them{" "}
          {redo ? "did not end yet" : "fired already"}.
        </p>
      )}
    </Dialog>
  );
}

function ScheduleRow({ schedule }: { schedule: Schedule }) {
  const { id, flow, cron, timezone, paused, last_tick, late_ticks, next_ticks } = schedule;
  const [backfilling, setBackfilling] = useState(false);
  const [editRefusal, runRefusal, outage] = [useRefusal("editor"), useRefusal("runner"), useOutage()];
  const wording = useQuery({
    queryKey: ["cron", cron, timezone],
    queryFn: () => api("get", "/schedules/preview", { query: { cron, timezone } }),
  });
  const toggle = useMutation({
    mutationFn: () =>
      api("post", `/schedules/{schedule_id}/${paused ? "resume" : "pause"}`, { path: { schedule_id: id } }),
    onSuccess: () => queryClient.invalidateQueries({ queryKey: ["schedules"] }),
  });
  return (
    <tr>
      <td>
        <fieldset disabled={Boolean(editRefusal)} title={editRefusal || undefined}>
          <Switch label={`Schedule of ${flow} is on`} checked={!paused} onChange={() => toggle.mutate()} />
        </fieldset>
      </td>
      <TriggerOwner of={schedule} />
      <td className="main">
        <p className="ellipsis">{wording.data?.description ?? cron}</p>
        <p className="muted ellipsis">
          <span className="mono">{cron}</span> · {timezone}
        </p>
      </td>
      <td className="muted" data-label="Last">
        {last_tick ? <Ago moment={last_tick} /> : "Never"}
        {late_ticks[0] && (
          <p
            className="late"
            title={`Missed the deadline: ${late_ticks.map((tick) => formatMoment(tick)).join("; ")}`}
          >
            Late: <Ago moment={late_ticks[0]} />
            {late_ticks.length > 1 && " and before"}
          </p>
        )}
      </td>
      <td data-label="Next">
        {paused || outage ? (
          <span className="badge">{paused ? "Paused" : "Not known"}</span>
        ) : (
          next_ticks[0] && <Ago moment={next_ticks[0]} />
        )}
      </td>
      <td className="actions">
        <Button
          small
          icon={Rewind}
          disabledBecause={runRefusal || (!schedule.version && "This server does not have the flow's code.")}
          onClick={() => setBackfilling(true)}
        >
          Backfill
        </Button>
        <TriggerMenu of={schedule} />
        {backfilling && <BackfillDialog schedule={schedule} onClose={() => setBackfilling(false)} />}
      </td>
    </tr>
  );
}

export function SchedulesPage() {
  const schedules = useQuery({
    queryKey: ["schedules"],
    queryFn: () => api("get", "/schedules"),
    refetchInterval: 10_000,
  });
  const events = useQuery(eventTriggersQuery).data?.items ?? [];
  return (
    <Page title="Schedules" about="What starts the deployed flows.">
      <Loaded query={schedules}>
        {({ items }) =>
          items.length === 0 ? (
            events.length === 0 && (
              <Empty
                icon={CalendarClock}
                title="Nothing is scheduled"
                actions={
                  <Link className="button plain" to="/flows">
                    Choose a flow
                  </Link>
                }
              >
                Add a schedule under Triggers in a flow's settings, then deploy the flow.
              </Empty>
            )
          ) : (
            <ListTable columns={["On", "Flow", "When", "Last tick", "Next tick", "Actions"]}>
              {items.map((schedule) => (
                <ScheduleRow key={schedule.id} schedule={schedule} />
              ))}
            </ListTable>
          )
        }
      </Loaded>
      <EventTriggers triggers={events} />
    </Page>
  );
}
