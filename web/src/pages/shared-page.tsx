/** What runs share: the limits that hold them back, and the state that outlives them. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { Gauge, Trash2 } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";
import { api, type Schemas } from "@/api/client";
import { queryClient } from "@/api/queries";
import { useRefusal } from "@/api/session";
import { AnyInput } from "@/components/flow-builder/fields/inputs";
import { Button, IconButton } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Empty, Loaded } from "@/components/ui/feedback";
import { Field, Folded } from "@/components/ui/form";
import { ListTable, Page } from "@/components/ui/page";
import { Ago } from "@/components/ui/time";
import { formatCount } from "@/lib/format";
import { asText } from "@/lib/json";
import { runPage } from "@/lib/routes";

type Entry = Schemas["StateValue"];

const PARTIES_SHOWN = 50;

function Parties({ parties, doing }: { parties: Schemas["LimitParty"][]; doing: string }) {
  if (parties.length === 0) return <p className="muted">None {doing}</p>;
  return (
    <Folded title={`${formatCount(parties.length)} ${doing}`}>
      {parties.slice(0, PARTIES_SHOWN).map(({ run_id, flow, path, key }) => (
        <Link key={`${run_id} ${path} ${key}`} className="link ellipsis" to={runPage(run_id, path)}>
          {[flow, path || "the whole run", key].filter(Boolean).join(" · ")}
        </Link>
      ))}
      {parties.length > PARTIES_SHOWN && (
        <p className="muted">and {formatCount(parties.length - PARTIES_SHOWN)} more</p>
      )}
    </Folded>
  );
}

function LimitRow({
  limit: { name, concurrency, rate, started, holders, waiters },
}: {
  limit: Schemas["SharedLimit"];
}) {
  return (
    <tr>
      <td className="name strong ellipsis" title={name}>
        {name}
      </td>
      <td>
        {concurrency !== null && <p>{formatCount(concurrency)} at a time</p>}
        {rate && (
          <p>
            {rate} <span className="muted">({formatCount(started)} used)</span>
          </p>
        )}
      </td>
      <td className="main">
        <Parties parties={holders} doing="running" />
        <Parties parties={waiters} doing="waiting" />
      </td>
    </tr>
  );
}

function StateDialog({ entry, removing, onClose }: { entry: Entry; removing: boolean; onClose: () => void }) {
  const { flow, key, environment } = entry;
  const [value, setValue] = useState<unknown>(entry.value);
  const place = { path: { flow, key }, query: { environment } };
  const change = useMutation({
    mutationFn: (): Promise<unknown> =>
      removing
        ? api("delete", "/state/{flow}/{key}", place)
        : api("put", "/state/{flow}/{key}", { ...place, body: { value: value ?? null } }),
    meta: { showsError: true },
    onSuccess: () => queryClient.invalidateQueries({ queryKey: ["state"] }).then(onClose),
  });
  return (
    <Dialog
      title={removing ? `Delete ${key}?` : `Change ${key}`}
      description={`The next run of ${flow} in ${environment} reads ${removing ? "its default instead" : "the new value"}.`}
      onClose={onClose}
      error={change.error}
      action={{
        label: removing ? "Delete value" : "Set value",
        variant: removing ? "danger" : "primary",
        run: change.mutate,
        busy: change.isPending,
        disabledBecause: !removing && asText(value) === asText(entry.value) && "The value is unchanged.",
      }}
    >
      {!removing && (
        <Field label="Value">
          <AnyInput label="Value" placeholder="null" value={value} onChange={setValue} />
        </Field>
      )}
    </Dialog>
  );
}

function StateRow({ entry }: { entry: Entry }) {
  const { flow, environment, key, value, updated_at, run_id } = entry;
  const [dialog, setDialog] = useState<"change" | "delete">();
  const refusal = useRefusal("editor");
  return (
    <tr>
      <td className="name" title={`${key} of ${flow}`}>
        <p className="strong ellipsis">{key}</p>
        <p className="muted ellipsis">
          {flow} · {environment}
        </p>
      </td>
      <td className="main mono ellipsis" title={asText(value)}>
        {asText(value)}
      </td>
      <td className="muted">
        <Ago moment={updated_at} />{" "}
        {run_id ? (
          <Link className="link" to={runPage(run_id)}>
            by a run
          </Link>
        ) : (
          "by hand"
        )}
      </td>
      <td className="actions">
        <Button small disabledBecause={refusal} onClick={() => setDialog("change")}>
          Change
        </Button>
        <IconButton
          icon={Trash2}
          label={`Delete ${key}`}
          disabledBecause={refusal}
          onClick={() => setDialog("delete")}
        />
        {dialog && (
          <StateDialog entry={entry} removing={dialog === "delete"} onClose={() => setDialog(undefined)} />
        )}
      </td>
    </tr>
  );
}

export function SharedPage() {
  const shared = useQuery({
    queryKey: ["state"],
    queryFn: () => Promise.all([api("get", "/limits"), api("get", "/state")]),
    refetchInterval: 2000,
  });
  return (
    <Page title="Limits and state" about="What holds across runs.">
      <Loaded query={shared}>
        {([limits, state]) => (
          <>
            {limits.total + state.total === 0 && (
              <Empty icon={Gauge} title="No limits or state yet">
                A limit appears once a run has used it, and a value of state once a run that set it has
                completed.
              </Empty>
            )}
            {limits.total > 0 && (
              <ListTable title="Limits" columns={["Name", "Allows", "Now"]}>
                {limits.items.map((limit) => (
                  <LimitRow key={limit.name} limit={limit} />
                ))}
              </ListTable>
            )}
            {state.total > 0 && (
              <ListTable title="State" columns={["Key", "Value", "Set", "Actions"]}>
                {state.items.map((entry) => (
                  <StateRow key={`${entry.flow} ${entry.environment} ${entry.key}`} entry={entry} />
                ))}
              </ListTable>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}
