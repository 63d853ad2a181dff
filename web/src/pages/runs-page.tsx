/** The history of runs. Its filters live in the address, so a view can be shared. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { ChevronLeft, ChevronRight, History, SearchX } from "lucide-react";
import { useState } from "react";
import { Link, useSearchParams } from "react-router";
import { api, type Schemas } from "@/api/client";
import { flowsQuery } from "@/api/queries";
import { Button, IconButton } from "@/components/ui/button";
import { Empty, Loaded } from "@/components/ui/feedback";
import { SearchInput, Select } from "@/components/ui/form";
import { ListTable, Page } from "@/components/ui/page";
import { asItStands, RunBadge } from "@/components/ui/state";
import { Ago, Duration } from "@/components/ui/time";
import { formatCount, humanize } from "@/lib/format";
import { runPage } from "@/lib/routes";

const PAGE_SIZE = 25;
const STATES = ["queued", "running", "waiting", "completed", "failed", "cancelled"];
const TRIGGERS = ["manual", "schedule", "backfill", "webhook", "flow", "flowgram", "trial"];
const PERIODS = [
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
  ["720", "Last 30 days"],
  ["dates", "Between dates"],
] as const;

/** The start of a day, or of one after it, on this browser's clock. */
function midnight(day: string | undefined, daysLater: number): string | undefined {
  const moment = new Date(`${day}T00:00`);
  moment.setDate(moment.getDate() + daysLater);
  return moment.toJSON() ?? undefined;
}

function RunRow({ run }: { run: Schemas["RunSummary"] }) {
  return (
    <tr>
      <td>
        <RunBadge run={run} />
      </td>
      <td className="main">
        <p className="ellipsis" title={run.flow}>
          <Link className="row-link" to={runPage(run.run_id)}>
            {run.flow}
          </Link>
        </p>
        <p className="muted ellipsis">
          {run.state === "failed" && run.error ? (
            `${run.error.type}: ${run.error.message}`
          ) : (
            <span className="mono">{run.run_id}</span>
          )}
        </p>
      </td>
      <td className="muted brief">
        <p>{run.rerun_of ? "Rerun" : humanize(run.trigger)}</p>
        {run.started_by && (
          <p className="ellipsis" title={run.started_by}>
            by {run.started_by}
          </p>
        )}
      </td>
      <td className="brief" data-label="Deployment" title={run.environment ?? ""}>
        {run.environment ? (
          <span className="badges">
            <span className="badge">
              <span className="ellipsis">{run.environment}</span>
              {run.version && ` · ${run.version}`}
            </span>
          </span>
        ) : (
          <span className="muted">None</span>
        )}
      </td>
      <td className="muted">
        <Ago moment={run.created_at} />
      </td>
      <td className="muted" data-label={run.started_at && !run.interrupted ? "Took" : undefined}>
        <Duration of={asItStands(run)} />
      </td>
    </tr>
  );
}

export function RunsPage() {
  const [search, setSearch] = useSearchParams();
  const filters = Object.fromEntries(search);
  const { page: pageText, hours, flow, state, trigger, environment, id, from, to } = filters;
  const page = Math.max(0, Math.floor(Number(pageText)) || 0);
  const flows = useQuery(flowsQuery).data?.items ?? [];
  const runs = useQuery({
    queryKey: ["runs", filters],
    queryFn() {
      const since =
        Number(hours) > 0 ? new Date(Date.now() - Number(hours) * 3_600_000).toJSON() : midnight(from, 0);
      const wanted = { run_id: id?.trim(), flow, state, trigger, environment, since, until: midnight(to, 1) };
      return api("get", "/runs", {
        query: { ...wanted, limit: PAGE_SIZE, offset: page * PAGE_SIZE },
      });
    },
    refetchInterval: 2000,
    placeholderData: keepPreviousData,
  });

  const [typedId, setTypedId] = useState(id ?? "");
  const change = (name: string, value: string) => {
    const changed = { ...filters, ...(name === "hours" && { from: "", to: "" }), page: "", [name]: value };
    const isTyped = ["id", "from", "to"].includes(name);
    setSearch(
      Object.entries(changed).filter(([, kept]) => kept !== ""),
      { replace: isTyped },
    );
  };
  const day = (name: string, label: string) => (
    <label className="row muted">
      {label}
      <input type="date" defaultValue={filters[name]} onChange={({ target }) => change(name, target.value)} />
    </label>
  );
  const filter = (
    name: string,
    label: string,
    all: string,
    options: readonly (string | readonly [string, string])[],
  ) => (
    <Select
      label={label}
      value={filters[name] ?? ""}
      options={[["", all], ...options]}
      onChange={(value) => change(name, value)}
    />
  );
  const worded = (names: string[]) => names.map((name) => [name, humanize(name)] as const);
  const environments = flows.flatMap((entry) => entry.environments);

  const draw = ({ items, total }: { items: Schemas["RunSummary"][]; total: number }) => {
    if (items.length === 0 && search.size > 0) {
      return (
        <Empty
          icon={SearchX}
          title="No run matches"
          actions={
            <Button
              onClick={() => {
                setTypedId("");
                setSearch({});
              }}
            >
              Clear the filters
            </Button>
          }
        >
          There are no runs of this kind.
        </Empty>
      );
    }
    if (items.length === 0) {
      return (
        <Empty
          icon={History}
          title="No runs yet"
          actions={
            <Link className="button plain" to="/flows">
              Choose a flow
            </Link>
          }
        >
          Runs started here, by a trigger or from the command line all appear in this list.
        </Empty>
      );
    }
    const first = page * PAGE_SIZE;
    return (
      <>
        <ListTable columns={["State", "Flow", "Trigger", "Deployment", "Started", "Took"]}>
          {items.map((run) => (
            <RunRow key={run.run_id} run={run} />
          ))}
        </ListTable>
        {total > PAGE_SIZE && (
          <nav className="row pager" aria-label="Pages">
            {formatCount(first + 1)}–{formatCount(first + items.length)} of {formatCount(total)}
            <IconButton
              icon={ChevronLeft}
              label="Newer"
              disabledBecause={page === 0 && "These are the newest runs."}
              onClick={() => change("page", String(page - 1))}
            />
            <IconButton
              icon={ChevronRight}
              label="Older"
              disabledBecause={first + PAGE_SIZE >= total && "There are no older runs."}
              onClick={() => change("page", String(page + 1))}
            />
          </nav>
        )}
      </>
    );
  };
  return (
    <Page title="Runs" about="Every run in this store, newest first.">
      <div className="filters">
        <SearchInput
          label="Run id"
          value={typedId}
          onChange={(typed) => {
            setTypedId(typed);
            change("id", typed);
          }}
        />
        {filter(
          "flow",
          "Flow",
          "All flows",
          flows.map((entry) => entry.name),
        )}
        {filter("state", "State", "Any state", worded(STATES))}
        {filter("trigger", "Trigger", "Any trigger", worded(TRIGGERS))}
        {environments.length > 0 && filter("environment", "Environment", "Any environment", environments)}
        {filter("hours", "Period", "Any time", PERIODS)}
        {hours === "dates" && day("from", "From")}
        {hours === "dates" && day("to", "To")}
      </div>
      <Loaded query={runs}>{draw}</Loaded>
    </Page>
  );
}
