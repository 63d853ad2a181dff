/** Deploy the flow as a version in an environment, and see, restore or stop earlier deployments. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { Rocket } from "lucide-react";
import { useState } from "react";
import { toast } from "sonner";
import { api, type Schemas } from "@/api/client";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { TextField } from "@/components/ui/form";
import { Ago } from "@/components/ui/time";
import { setIn, text } from "@/lib/json";
import { useEditor } from "../editor/editor-store";

function Deployments({ name }: { name: string }) {
  const versions = useQuery({
    queryKey: ["versions", name],
    queryFn: () => api("get", "/flows/{name}/versions", { path: { name } }),
  });
  const toggle = useMutation({
    async mutationFn({ id, environment, active }: Schemas["Deployment"]) {
      if (active)
        await api("delete", "/flows/{name}/environments/{environment}", { path: { name, environment } });
      else
        await api("post", "/flows/{name}/versions/{deployment_id}/activate", {
          path: { name, deployment_id: id },
        });
    },
    onSuccess: () => versions.refetch(),
  });
  if (!versions.data?.items.length) return null;
  return (
    <section className="stack">
      <h3>Earlier deployments</h3>
      <ul className="rows">
        {versions.data.items.map((deployment) => (
          <li key={deployment.id}>
            <strong>{deployment.version}</strong>
            <span className={deployment.active ? "badge accent" : "badge"}>
              {deployment.environment}
              {deployment.active && " · live"}
            </span>
            <span className="muted push">
              <Ago moment={deployment.created_at} />
            </span>
            <Button
              small
              disabledBecause={toggle.isPending && "A change is under way."}
              onClick={() => toggle.mutate(deployment)}
            >
              {deployment.active ? "Stop" : "Make live"}
            </Button>
          </li>
        ))}
      </ul>
    </section>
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
  const [environment, setEnvironment] = useState(text(document.environment));
  const deploy = useMutation({
    async mutationFn() {
      if (name !== (document.name ?? flow.name)) edit((draft) => setIn(draft, ["name"], name));
      const saved = await save();
      if (!saved) return;
      const body = { version: version || undefined, environment: environment || undefined };
      const made = await api("post", "/flows/{name}/deploy", { path: { name: saved.name }, body });
      toast.success(`Deployed version ${made.version} to ${made.environment}`);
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
      error={deploy.error}
      action={{ label: "Deploy", icon: Rocket, run: deploy.mutate, busy: deploy.isPending }}
    >
      <fieldset disabled={readOnly}>
        <TextField label="Name" required value={name} onChange={setName} />
      </fieldset>
      <div className="pair">
        <TextField label="Version" value={version} onChange={setVersion} placeholder="The next number" />
        <TextField label="Environment" value={environment} onChange={setEnvironment} placeholder="default" />
      </div>
      <Deployments name={flow.name} />
    </Dialog>
  );
}
