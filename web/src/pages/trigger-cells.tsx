/** What the row of every kind of trigger has: the flow that it starts, and the way to stop it. */

import { useQuery } from "@tanstack/react-query";
import { History, Rocket } from "lucide-react";
import { useState } from "react";
import { Link, useNavigate } from "react-router";
import { flowsQuery } from "@/api/queries";
import { DeploymentsDialog } from "@/components/deployments";
import { Menu } from "@/components/ui/menu";
import { flowPage, runsPage } from "@/lib/routes";

interface Owned {
  /** With no version, a worker holds the flow. */
  of: { flow: string; environment: string; version: string };
}

export function TriggerOwner({ of: { flow, environment, version } }: Owned) {
  const file = useQuery(flowsQuery).data?.items.find(({ name }) => name === flow)?.file;
  return (
    <td className="name" title={flow}>
      <p className="strong ellipsis">{file ? <Link to={flowPage(flow)}>{flow}</Link> : flow}</p>
      <p className="muted ellipsis">
        {environment} · {version ? `version ${version}` : "in a worker"}
        {file === null && " · no file"}
      </p>
    </td>
  );
}

export function TriggerMenu({ of: { flow, version } }: Owned) {
  const [managing, setManaging] = useState(false);
  const navigate = useNavigate();
  return (
    <>
      <Menu
        label={`More for ${flow}`}
        items={() => [
          { label: "Runs", icon: History, run: () => navigate(runsPage(flow)) },
          version !== "" && { label: "Stop or roll back", icon: Rocket, run: () => setManaging(true) },
        ]}
      />
      {managing && <DeploymentsDialog name={flow} onClose={() => setManaging(false)} />}
    </>
  );
}
