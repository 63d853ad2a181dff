/** The webhooks of deployed flows, with how to call each, and the flows that follow another. */

import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, type Schemas } from "@/api/client";
import { flowsQuery, secretsQuery } from "@/api/queries";
import { Button } from "@/components/ui/button";
import { Command, shellWord } from "@/components/ui/command";
import { Dialog } from "@/components/ui/dialog";
import { Notice } from "@/components/ui/feedback";
import { CopyButton } from "@/components/ui/form";
import { ListTable } from "@/components/ui/page";
import { formatJson } from "@/lib/json";
import { TriggerMenu, TriggerOwner } from "./trigger-cells";

type Trigger = Schemas["EventTrigger"];

export const eventTriggersQuery = {
  queryKey: ["event-triggers"],
  queryFn: () => api("get", "/event-triggers"),
  refetchInterval: 10_000,
};

function addressOf({ path }: Trigger): string {
  return new URL(`..${path}`, location.href).href;
}

/** A secret that starts with `whsec_` is base64, and any other is its own bytes. */
function callingCommand(hook: Trigger, body: string): string {
  return [
    `id=event-$(date +%s)-$$ now=$(date +%s) body=${shellWord(body)}`,
    `key=$(if [ "\${SECRET#whsec_}" = "$SECRET" ]; then printf %s "$SECRET"; else printf %s "\${SECRET#whsec_}" | base64 -d; fi | od -An -vtx1 | tr -d ' \\n')`,
    'signature=$(printf %s "$id.$now.$body" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$key" -binary | base64)',
    `curl ${shellWord(addressOf(hook))} -H 'Content-Type: application/json' -d "$body" \\`,
    '  -H "webhook-id: $id" -H "webhook-timestamp: $now" -H "webhook-signature: v1,$signature"',
  ].join("\n");
}

function CallDialog({ hook, onClose }: { hook: Trigger; onClose: () => void }) {
  const params = useQuery(flowsQuery).data?.items.find(({ name }) => name === hook.flow)?.params ?? {};
  const secrets = useQuery(secretsQuery).data?.items;
  const example = Object.entries(params)
    .filter(([name]) => name !== "event")
    .map(([name, param]) => [name, param.required ? `<${param.type}>` : param.default]);
  return (
    <Dialog
      wide
      title={`Call ${hook.flow}`}
      description="The request takes no token. It is signed with the secret, as Standard Webhooks libraries do it."
      onClose={onClose}
    >
      {secrets?.every(({ name }) => name !== hook.secret) && (
        <Notice tone="warning">
          {hook.secret} is not on the Secrets page. Unless the server's environment has it, every request is
          refused.
        </Notice>
      )}
      <p>
        In a shell, set <code>SECRET</code> to the value of <strong>{hook.secret}</strong>, and run this. The
        keys of the body fill the flow's parameters.
      </p>
      <Command text={callingCommand(hook, formatJson(Object.fromEntries(example)))} />
    </Dialog>
  );
}

function WebhookRow({ hook }: { hook: Trigger }) {
  const [explaining, setExplaining] = useState(false);
  return (
    <tr>
      <TriggerOwner of={hook} />
      <td className="main">
        <p className="mono ellipsis" title={addressOf(hook)}>
          {addressOf(hook)}
        </p>
        <p className="muted ellipsis">Signed with {hook.secret}</p>
      </td>
      <td className="actions">
        <CopyButton label="Copy the address" text={addressOf(hook)} />
        <Button small onClick={() => setExplaining(true)}>
          How to call it
        </Button>
        <TriggerMenu of={hook} />
        {explaining && <CallDialog hook={hook} onClose={() => setExplaining(false)} />}
      </td>
    </tr>
  );
}

export function EventTriggers({ triggers }: { triggers: Trigger[] }) {
  const hooks = triggers.filter(({ path }) => path);
  const followers = triggers.filter(({ follows }) => follows);
  return (
    <>
      {hooks.length > 0 && (
        <ListTable title="Webhooks" columns={["Flow", "Address", "Actions"]}>
          {hooks.map((hook) => (
            <WebhookRow key={hook.id} hook={hook} />
          ))}
        </ListTable>
      )}
      {followers.length > 0 && (
        <ListTable title="After another flow" columns={["Flow", "Starts when", "Actions"]}>
          {followers.map((follower) => (
            <tr key={follower.id}>
              <TriggerOwner of={follower} />
              <td className="main ellipsis" title={follower.follows ?? ""}>
                a run of <strong>{follower.follows}</strong> ends as {follower.states.join(" or ")}
              </td>
              <td className="actions">
                <TriggerMenu of={follower} />
              </td>
            </tr>
          ))}
        </ListTable>
      )}
    </>
  );
}
