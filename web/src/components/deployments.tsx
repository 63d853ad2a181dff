/** A flow's deployed versions, with the means to stop one or make it live again. */

import { queryOptions, useMutation, useQuery } from "@tanstack/react-query";
import { api, type Schemas } from "@/api/client";
import { queryClient } from "@/api/queries";
import { useRefusal } from "@/api/session";
import { Button } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Loaded } from "@/components/ui/feedback";
import { Ago } from "@/components/ui/time";

export function versionsQuery(name: string) {
  return queryOptions({
    queryKey: ["versions", name],
    queryFn: () => api("get", "/flows/{name}/versions", { path: { name } }),
    gcTime: 0,
  });
}

export function refreshDeployments(): Promise<unknown> {
  return Promise.all(
    ["versions", "flows", "schedules", "event-triggers"].map((key) =>
      queryClient.invalidateQueries({ queryKey: [key] }),
    ),
  );
}

export function withdraw(name: string, environment: string) {
  return api("delete", "/flows/{name}/environments/{environment}", { path: { name, environment } });
}

export function Deployments({ versions }: { versions: Schemas["Deployment"][] }) {
  const toggle = useMutation({
    mutationFn: ({ id, flow: name, environment, active }: Schemas["Deployment"]): Promise<unknown> =>
      active
        ? withdraw(name, environment)
        : api("post", "/flows/{name}/versions/{deployment_id}/activate", {
            path: { name, deployment_id: id },
          }),
    onSettled: refreshDeployments,
  });
  const disabledBecause = useRefusal("editor") || (toggle.isPending && "A change is under way.");
  return (
    <ul className="rows deployments">
      {versions.map((deployment) => (
        <li key={deployment.id}>
          <strong>{deployment.version}</strong>
          <span className={deployment.active ? "badge accent" : "badge"}>
            {deployment.environment}
            {deployment.active && " · live"}
          </span>
          <span className="muted push ellipsis" title={deployment.created_by}>
            <Ago moment={deployment.created_at} /> by {deployment.created_by}
          </span>
          <Button
            small
            disabledBecause={disabledBecause}
            onClick={(click) => click.detail < 2 && toggle.mutate(deployment)}
          >
            {deployment.active ? "Stop" : "Make live"}
          </Button>
        </li>
      ))}
    </ul>
  );
}

export function DeploymentsDialog({ name, onClose }: { name: string; onClose: () => void }) {
  return (
    <Dialog
      title={`Deployments of ${name}`}
      description="A live version's triggers fire until it is stopped, whatever becomes of the flow's file."
      onClose={onClose}
    >
      <Loaded query={useQuery(versionsQuery(name))}>
        {({ items }) =>
          items.length > 0 ? (
            <Deployments versions={items} />
          ) : (
            <p className="help">It has never been deployed.</p>
          )
        }
      </Loaded>
    </Dialog>
  );
}
