/** Deploy the flow as a version in an environment, and see what else of it is live. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { Rocket } from "lucide-react";
import { useState } from "react";
import { toast } from "sonner";
import { api, type Schemas } from "@/api/client";
import { flowsQuery } from "@/api/queries";
import { Deployments, refreshDeployments, versionsQuery, withdraw } from "@/components/deployments";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Notice } from "@/components/ui/feedback";
import { TextField } from "@/components/ui/form";
import { formatNames } from "@/lib/format";
import { setIn, text } from "@/lib/json";
import { useEditor } from "../editor/editor-store";

/** A flow that has lost its name, most likely to a rename, and would fire beside its successor. */
function LeftBehind({ name, environments }: Pick<Schemas["FlowSummary"], "name" | "environments">) {
  const stop = useMutation({
    mutationFn: () => Promise.all(environments.map((environment) => withdraw(name, environment))),
    onSettled: refreshDeployments,
  });
  const button = (
    <Button small busy={stop.isPending} onClick={() => stop.mutate()}>
      Stop it
    </Button>
  );
  return (
    <Notice tone="warning" actions={button}>
      <strong>{name}</strong> is still live in {formatNames(environments)}, and its triggers go on firing
      under that name.
    </Notice>
  );
}

interface DeployDialogProps {
  flow: Schemas["FlowDetails"];
  save: () => Promise<Schemas["FlowDetails"] | undefined>;
  onDeployed: () => void;
  onClose: () => void;
}

export function DeployDialog({ flow, save, onDeployed, onClose }: DeployDialogProps) {
  const { document, readOnly, edit } = useEditor((state) => state);
  const [name, setName] = useState(text(document.name) || flow.name);
  const [version, setVersion] = useState(text(document.version));
  const [typed, setTyped] = useState<string>();
  const history = useQuery(versionsQuery(flow.name));
  const flows = useQuery(flowsQuery).data?.items ?? [];
  const leftBehind = flows.filter((other) =>
    other.name === flow.name ? name !== flow.name && other.environments.length > 0 : other.file === null,
  );
  const versions = history.data?.items ?? [];
  const live = versions.filter(({ active }) => active).map(({ environment }) => environment);
  const own = text(document.environment);
  const usual = live.includes(own) ? own : (live[0] ?? (own || versions[0]?.environment));
  const environment = typed ?? usual ?? "";
  const isAnother = live.length > 0 && !live.includes(environment || own || "default");
  const deploy = useMutation({
    async mutationFn() {
      if (name !== (document.name ?? flow.name)) edit((draft) => setIn(draft, ["name"], name));
      const saved = await save();
      if (!saved) return;
      const body = { version: version || undefined, environment: environment || undefined };
      const made = await api("post", "/flows/{name}/deploy", { path: { name: saved.name }, body });
      const schedules = await api("get", "/schedules", { query: { flow: made.flow } });
      const isPaused = schedules.items.some((each) => each.paused && each.environment === made.environment);
      toast.success(`Deployed version ${made.version} to ${made.environment}`, {
        description: isPaused && "A schedule of it is paused, and stays so.",
      });
      void refreshDeployments();
      onDeployed();
    },
    meta: { showsError: true },
    onSuccess: onClose,
  });
  return (
    <Dialog
      title="Deploy"
      description="Saves the flow and fixes it as a version. Its triggers fire from that version, whatever is edited later."
      onClose={onClose}
      error={deploy.error ?? history.error}
      action={{
        label: "Deploy",
        icon: Rocket,
        run: deploy.mutate,
        busy: deploy.isPending || history.isPending,
      }}
    >
      <fieldset disabled={readOnly}>
        <TextField
          label="Name"
          required
          value={name}
          onChange={setName}
          help={readOnly ? "The flow's own file names it." : undefined}
        />
      </fieldset>
      <div className="pair">
        <TextField label="Version" value={version} onChange={setVersion} placeholder="The next number" />
        <TextField
          label="Environment"
          value={environment}
          onChange={setTyped}
          placeholder={own || "default"}
        />
      </div>
      {isAnother && (
        <Notice tone="warning">
          It stays live in {formatNames(live)} too, so its triggers will fire in each.
        </Notice>
      )}
      {leftBehind.map((other) => (
        <LeftBehind key={other.name} name={other.name} environments={other.environments} />
      ))}
      {versions.length > 0 && (
        <section className="stack">
          <h3>Earlier deployments</h3>
          <Deployments versions={versions} />
        </section>
      )}
    </Dialog>
  );
}
