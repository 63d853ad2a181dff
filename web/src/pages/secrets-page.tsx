/** The stored secrets, by name. Their values go in and never come out. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { KeyRound, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";
import { api, type Schemas } from "@/api/client";
import { queryClient, secretsQuery } from "@/api/queries";
import { useRefusal, useRole } from "@/api/session";
import { reference } from "@/components/flow-builder/document/references";
import { SecretDialog } from "@/components/secret-dialog";
import { Button, IconButton } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Empty, Loaded } from "@/components/ui/feedback";
import { CopyButton } from "@/components/ui/form";
import { ListTable, Page } from "@/components/ui/page";
import { Ago } from "@/components/ui/time";
import { flowPage } from "@/lib/routes";

type Use = Schemas["SecretUser"];

function UsedBy({ uses }: { uses: Use[] }) {
  return (
    <ul className="uses">
      {uses.map(({ flow, node, environment }) => {
        const place = [flow, node].filter(Boolean).join(" · ");
        return (
          <li key={`${place} ${environment}`} className="ellipsis" title={place}>
            {environment ? (
              `${place} (live in ${environment})`
            ) : (
              <Link className="link" to={flowPage(flow, node)}>
                {place}
              </Link>
            )}
          </li>
        );
      })}
    </ul>
  );
}

function SecretRow({ secret: { name, updated_at } }: { secret: Schemas["Secret"] }) {
  const everyUse = useQuery({ queryKey: ["secret-uses"], queryFn: () => api("get", "/secret-uses") }).data;
  const uses = everyUse?.items.filter(({ secret }) => secret === name) ?? [];
  const [dialog, setDialog] = useState<"replace" | "delete">();
  const refusal = useRefusal("editor");
  const remove = useMutation({
    mutationFn: () => api("delete", "/secrets/{name}", { path: { name } }),
    meta: { showsError: true },
    onSuccess: () => queryClient.invalidateQueries(secretsQuery),
  });
  const close = () => setDialog(undefined);
  const mention = reference(`secrets.${name}`);
  return (
    <tr>
      <td className="main" title={name}>
        <p className="strong ellipsis">{name}</p>
        <div className="row mono muted">
          <span className="ellipsis">{mention}</span>
          <CopyButton label={`Copy the reference to ${name}`} text={mention} />
        </div>
      </td>
      <td className="name">
        {uses.length > 0 ? (
          <UsedBy uses={uses} />
        ) : (
          everyUse && <span className="muted">No flow names it</span>
        )}
      </td>
      <td className="muted" data-label="Changed">
        <Ago moment={updated_at} />
      </td>
      <td className="actions">
        <Button small disabledBecause={refusal} onClick={() => setDialog("replace")}>
          Replace
        </Button>
        <IconButton
          icon={Trash2}
          label={`Delete ${name}`}
          disabledBecause={refusal}
          onClick={() => setDialog("delete")}
        />
        {dialog === "replace" && <SecretDialog existing={name} onClose={close} />}
        {dialog === "delete" && (
          <Dialog
            title={`Delete ${name}?`}
            description="Flows that use it will fail until it is stored again."
            onClose={close}
            error={remove.error}
            action={{ label: "Delete secret", variant: "danger", run: remove.mutate, busy: remove.isPending }}
          >
            <UsedBy uses={uses} />
          </Dialog>
        )}
      </td>
    </tr>
  );
}

export function SecretsPage() {
  const secrets = useQuery(secretsQuery);
  const [adding, setAdding] = useState(false);
  const add = useRole("editor") && (
    <Button variant="primary" icon={Plus} onClick={() => setAdding(true)}>
      New secret
    </Button>
  );
  return (
    <Page
      title="Secrets"
      about="Keys and passwords that flows use by name."
      actions={secrets.data?.items.length !== 0 && add}
    >
      <Loaded query={secrets}>
        {({ items }) =>
          items.length === 0 ? (
            <Empty icon={KeyRound} title="No secrets yet" actions={add}>
              A flow's file holds only a secret's name. The value is stored encrypted, and masked wherever it
              would be shown.
            </Empty>
          ) : (
            <ListTable columns={["Name", "Used by", "Changed", "Actions"]}>
              {items.map((secret) => (
                <SecretRow key={secret.name} secret={secret} />
              ))}
            </ListTable>
          )
        }
      </Loaded>
      {adding && <SecretDialog onClose={() => setAdding(false)} />}
    </Page>
  );
}
