/** The triggers of a flow: schedules, webhooks, and the end of another flow. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Plus, X } from "lucide-react";
import { api } from "@/api/client";
import { flowsQuery } from "@/api/queries";
import { Button, IconButton } from "@/components/ui/button";
import { Field, FieldError, Select } from "@/components/ui/form";
import { formatMoment, humanize } from "@/lib/format";
import { useDebounced } from "@/lib/hooks";
import { list, type Mapping, mapping, text } from "@/lib/json";
import { Entries } from "../fields/entries";
import { NumberInput, TextInput } from "../fields/inputs";
import { ParamInput } from "../fields/param-input";
import { SecretSelect } from "../fields/secret-select";
import { readParam } from "./param-entries";
import { type Bind, useSettings } from "./use-settings";

const ZONES = ["UTC", ...Intl.supportedValuesOf("timeZone")];

function Choose({
  label,
  bind,
  setting,
  usual,
  options,
}: {
  label: string;
  bind: Bind;
  setting: string;
  usual: string;
  options: string[];
}) {
  const { value, onChange } = bind(setting);
  return (
    <Field label={label}>
      <Select
        label={label}
        value={text(value) || usual}
        options={options}
        onChange={(chosen) => onChange(chosen === usual ? undefined : chosen)}
      />
    </Field>
  );
}

function Schedule({ bind }: { bind: Bind }) {
  const cron = useDebounced(text(bind("cron").value), 300);
  const timezone = text(bind("timezone").value) || "UTC";
  const preview = useQuery({
    queryKey: ["cron", cron, timezone],
    queryFn: () => api("get", "/schedules/preview", { query: { cron, timezone } }),
    enabled: cron !== "",
    placeholderData: keepPreviousData,
  });
  const next = preview.data?.next_ticks[0];
  return (
    <>
      <Field
        label="Cron"
        required
        help={next && `${preview.data?.description}. Next: ${formatMoment(next)}, your time.`}
      >
        <TextInput label="Cron" placeholder="30 6 * * mon-fri" {...bind("cron")} />
        <FieldError message={preview.error?.message} />
      </Field>
      <Choose label="Time zone" bind={bind} setting="timezone" usual="UTC" options={ZONES} />
      <div className="pair">
        <Choose
          label="Missed ticks to run"
          bind={bind}
          setting="catch_up"
          usual="latest"
          options={["none", "latest", "all"]}
        />
        <Choose
          label="If still running"
          bind={bind}
          setting="overlap"
          usual="skip"
          options={["skip", "queue", "allow"]}
        />
      </div>
      <Field
        label="Deadline (s)"
        help="A tick is late if its run has not completed this long after it. Another flow can follow that."
      >
        <NumberInput label="Deadline" min={0} placeholder="None" {...bind("deadline_seconds")} />
      </Field>
    </>
  );
}

function Webhook({ bind }: { bind: Bind }) {
  const secret = bind("webhook", "secret");
  return (
    <Field
      label="Signing secret"
      required
      help="Each request is signed with it. The Schedules page shows the address once deployed."
    >
      <SecretSelect label="Signing secret" name={text(secret.value)} onChange={secret.onChange} />
    </Field>
  );
}

const ENDINGS = ["completed", "failed", "cancelled", "late"];

function AfterFlow({ bind }: { bind: Bind }) {
  const names = useQuery(flowsQuery).data?.items.map((flow) => flow.name) ?? [];
  const [flow, states] = [bind("flow"), bind("states")];
  const chosen = list(states.value ?? "completed");
  return (
    <>
      <Field label="Flow" required>
        <Select
          label="Flow to follow"
          options={[["", "Choose a flow"], ["*", "Any other flow"], ...names]}
          {...flow}
          value={text(flow.value)}
        />
      </Field>
      <div className="row">
        {ENDINGS.map((ending) => (
          <label className="row" key={ending}>
            <input
              type="checkbox"
              checked={chosen.includes(ending)}
              onChange={({ target }) =>
                states.onChange(
                  ENDINGS.filter((other) => (other === ending ? target.checked : chosen.includes(other))),
                )
              }
            />
            {humanize(ending)}
          </label>
        ))}
      </div>
    </>
  );
}

function GivenParams({ declared, bind, number }: { declared: Mapping; bind: Bind; number: number }) {
  return (
    <>
      {Object.entries(declared).map(([name, written]) => {
        const param = readParam(written);
        return (
          <Field key={name} label={name} tools={<span className="types">parameter</span>}>
            <ParamInput
              label={`${name} of trigger ${number}`}
              type={param.type}
              placeholder={text(param.default)}
              {...bind("params", name)}
            />
          </Field>
        );
      })}
      <Entries noun="parameter" closed except={Object.keys(declared)} {...bind("params")} />
    </>
  );
}

const KINDS = {
  Schedule: {
    Form: Schedule,
    keys: ["cron", "timezone", "catch_up", "overlap", "deadline_seconds"],
    start: { type: "schedule", cron: "0 6 * * *" },
  },
  Webhook: {
    Form: Webhook,
    keys: ["webhook"],
    start: { type: "event", webhook: { secret: "WEBHOOK_SECRET" } },
  },
  "After a flow": { Form: AfterFlow, keys: ["flow", "states"], start: { type: "event", flow: "" } },
};

function kindOf(trigger: Mapping): keyof typeof KINDS | undefined {
  if (trigger.type === "event") return trigger.webhook ? "Webhook" : "After a flow";
  return trigger.type === "schedule" ? "Schedule" : undefined;
}

export function Triggers() {
  const bind = useSettings();
  const all = bind("triggers");
  const triggers = list(all.value);
  return (
    <>
      <p className="help">Triggers fire once the flow is deployed.</p>
      {triggers.map(mapping).map((trigger, index) => {
        const kind = kindOf(trigger);
        const Form = kind && KINDS[kind].Form;
        const own: Bind = (...keys) => bind("triggers", index, ...keys);
        return (
          <div className="entry" key={index}>
            <div className="entry-head">
              <h4>{kind ?? humanize(text(trigger.type))}</h4>
              <IconButton
                small
                icon={X}
                label={`Remove trigger ${index + 1}`}
                onClick={() => own().onChange(undefined)}
              />
            </div>
            {Form && <Form bind={own} />}
            {Form && <GivenParams declared={mapping(bind("params").value)} bind={own} number={index + 1} />}
            <Entries
              noun="key"
              closed
              except={
                kind ? ["type", "params", ...KINDS[kind].keys] : trigger.type === "manual" ? ["type"] : []
              }
              {...own()}
            />
          </div>
        );
      })}
      <div className="row">
        {Object.entries(KINDS).map(([kind, { start }]) => (
          <Button key={kind} small icon={Plus} onClick={() => all.onChange([...triggers, start])}>
            {kind}
          </Button>
        ))}
      </div>
    </>
  );
}
