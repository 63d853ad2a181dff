/** The flows in the served folder. */

import { useMutation, useQuery } from "@tanstack/react-query";
import {
  CircleAlert,
  FileCode2,
  FileUp,
  History,
  Play,
  Plus,
  Rocket,
  SearchX,
  Trash2,
  Workflow,
} from "lucide-react";
import { useState } from "react";
import { Link, useNavigate } from "react-router";
import { api, type Schemas } from "@/api/client";
import { flowsQuery } from "@/api/queries";
import { useRefusal, useRole, useSession } from "@/api/session";
import { DeploymentsDialog, refreshDeployments, withdraw } from "@/components/deployments";
import { ImportDialog, NewFlowDialog } from "@/components/flow-builder/file/file-dialogs";
import { RunDialog } from "@/components/run-console/run-dialog";
import { Button, IconButton } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Empty, Loaded } from "@/components/ui/feedback";
import { SearchInput, SwitchField } from "@/components/ui/form";
import { Menu } from "@/components/ui/menu";
import { ListTable, Page } from "@/components/ui/page";
import { RunBadge } from "@/components/ui/state";
import { Ago } from "@/components/ui/time";
import { formatNames, plural } from "@/lib/format";
import { text } from "@/lib/json";
import { flowPage, runPage, runsPage } from "@/lib/routes";

type Flow = Schemas["FlowSummary"];

type NewFlow = Pick<Schemas["Imported"], "document" | "text" | "problems">;

const EMPTY_FLOW: NewFlow = { document: { dagy: 1, name: "", nodes: {} }, text: "", problems: [] };

function DeleteDialog({ flow, onClose }: { flow: Flow; onClose: () => void }) {
  const [stopping, setStopping] = useState(true);
  const remove = useMutation({
    async mutationFn() {
      for (const environment of stopping ? flow.environments : []) await withdraw(flow.name, environment);
      await api("delete", "/flows/{name}", { path: { name: flow.name } });
    },
    meta: { showsError: true },
    onSuccess: onClose,
    onSettled: refreshDeployments,
  });
  return (
    <Dialog
      title={`Delete ${flow.name}?`}
      description={`This removes ${flow.file} from the served folder. Its runs are kept.`}
      onClose={onClose}
      error={remove.error}
      action={{ label: "Delete flow", variant: "danger", run: remove.mutate, busy: remove.isPending }}
    >
      {flow.environments.length > 0 && (
        <SwitchField
          label={`Also stop it in ${formatNames(flow.environments)}`}
          help="A deployment has its own copy of the flow, and its triggers fire until it is stopped."
          checked={stopping}
          onChange={setStopping}
        />
      )}
    </Dialog>
  );
}

function FlowRow({ flow }: { flow: Flow }) {
  const [dialog, setDialog] = useState<"run" | "delete" | "deployments">();
  const [canEdit, refusal] = [useRole("editor"), useRefusal("runner")];
  const navigate = useNavigate();
  const errors = flow.problems.filter((problem) => problem.severity === "error");
  const close = () => setDialog(undefined);
  return (
    <tr>
      <td className="main">
        <div className="row">
          <span className="node-icon">{flow.source === "python" ? <FileCode2 /> : <Workflow />}</span>
          <div className="grow">
            <div className="row">
              <span className="ellipsis" title={flow.name}>
                {flow.file ? (
                  <Link className="row-link" to={flowPage(flow.name)}>
                    {flow.name}
                  </Link>
                ) : (
                  <button type="button" className="row-link" onClick={() => setDialog("deployments")}>
                    {flow.name}
                  </button>
                )}
              </span>
              {!flow.valid && (
                <span className="badge state" data-state="failed">
                  <CircleAlert /> {plural(errors.length, "error")}
                </span>
              )}
            </div>
            <p className="muted ellipsis">{flow.description || plural(flow.node_count, "node")}</p>
          </div>
        </div>
      </td>
      <td className="name mono muted ellipsis" title={flow.file ?? ""}>
        {flow.file ?? (
          <span className="badge state" data-state="flawed">
            No file, still live
          </span>
        )}
      </td>
      <td className="brief" data-label="Deployed">
        <div className="badges">
          {flow.environments.map((environment) => (
            <span className="badge accent" key={environment} title={environment}>
              <span className="ellipsis">{environment}</span>
            </span>
          ))}
          {flow.environments.length === 0 && <span className="muted">No</span>}
        </div>
      </td>
      <td className="muted" data-label={flow.last_run ? undefined : "Last run"}>
        {flow.last_run ? (
          <Link className="row" to={runPage(flow.last_run.run_id)}>
            <RunBadge run={flow.last_run} />
            <Ago moment={flow.last_run.created_at} />
          </Link>
        ) : (
          "Never"
        )}
      </td>
      <td className="actions">
        <IconButton
          icon={Play}
          label={`Run ${flow.name}`}
          disabledBecause={refusal || (!flow.valid && "Mend its errors first.")}
          onClick={() => setDialog("run")}
        />
        <Menu
          label={`More for ${flow.name}`}
          items={() => [
            { label: "Runs", icon: History, run: () => navigate(runsPage(flow.name)) },
            { label: "Deployments", icon: Rocket, run: () => setDialog("deployments") },
            canEdit &&
              !flow.read_only && {
                label: "Delete",
                icon: Trash2,
                danger: true,
                run: () => setDialog("delete"),
              },
          ]}
        />
        {dialog === "run" && <RunDialog flow={flow} onClose={close} />}
        {dialog === "deployments" && <DeploymentsDialog name={flow.name} onClose={close} />}
        {dialog === "delete" && <DeleteDialog flow={flow} onClose={close} />}
      </td>
    </tr>
  );
}

export function FlowsPage() {
  const flows = useQuery({ ...flowsQuery, refetchInterval: 5000 });
  const folder = useSession().owner?.folder.split(/[\\/]/).at(-1);
  const canEdit = useRole("editor");
  const [search, setSearch] = useState("");
  const [importing, setImporting] = useState(false);
  const [creating, setCreating] = useState<NewFlow>();
  const actions = canEdit && (
    <>
      <Button icon={FileUp} onClick={() => setImporting(true)}>
        Import
      </Button>
      <Button variant="primary" icon={Plus} onClick={() => setCreating(EMPTY_FLOW)}>
        New flow
      </Button>
    </>
  );
  const draw = ({ items }: { items: Flow[] }) => {
    if (items.length === 0) {
      return (
        <Empty icon={Workflow} title="No flows yet" actions={actions}>
          Draw one here, or put a YAML or Python flow in the served folder. It is the same file either way.
        </Empty>
      );
    }
    const found = items.filter((flow) =>
      `${flow.name} ${flow.description} ${flow.file}`.toLowerCase().includes(search.toLowerCase()),
    );
    return (
      <>
        <div className="filters">
          <SearchInput label="Search flows" value={search} onChange={setSearch} />
        </div>
        {found.length === 0 ? (
          <Empty icon={SearchX} title="No flow matches">
            Nothing has “{search}” in its name, description or file.
          </Empty>
        ) : (
          <ListTable columns={["Flow", "File", "Deployed", "Last run", "Actions"]}>
            {found.map((flow) => (
              <FlowRow key={`${flow.name} ${flow.file}`} flow={flow} />
            ))}
          </ListTable>
        )}
      </>
    );
  };
  return (
    <Page
      title="Flows"
      about={`The flow files in ${folder || "the served folder"}.`}
      actions={flows.data?.items.length !== 0 && actions}
    >
      <Loaded query={flows}>{draw}</Loaded>
      {importing && (
        <ImportDialog
          description="A dagy flow as YAML or JSON, or a FlowGram document."
          onImported={(imported) => {
            setImporting(false);
            setCreating(imported);
          }}
          onClose={() => setImporting(false)}
        />
      )}
      {creating && (
        <NewFlowDialog
          title="New flow"
          suggestion={text(creating.document.name)}
          problems={creating.problems}
          draft={() => ({ document: creating.document, text: creating.text })}
          onClose={() => setCreating(undefined)}
        />
      )}
    </Page>
  );
}
