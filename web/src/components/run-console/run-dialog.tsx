/** Start a run: a form made from the flow's parameters. */

import { useMutation } from "@tanstack/react-query";
import { Play } from "lucide-react";
import { useState } from "react";
import { useNavigate } from "react-router";
import { api, type Schemas } from "@/api/client";
import { ParamInput } from "@/components/flow-builder/fields/param-input";
import { Dialog } from "@/components/ui/dialog";
import { Field, Select } from "@/components/ui/form";
import { asText, type Mapping } from "@/lib/json";
import { runPage } from "@/lib/routes";

type Flow = Schemas["FlowSummary"];

export function useStartRun() {
  const navigate = useNavigate();
  return useMutation({
    mutationFn: ({ name, ...body }: { name: string; params?: Mapping; environment?: string }) =>
      api("post", "/flows/{name}/runs", { path: { name }, body }),
    meta: { showsError: true },
    onSuccess: ({ run_id }) => navigate(runPage(run_id)),
  });
}

interface ParamFieldsProps {
  params: Flow["params"];
  /** What each one is if left empty, where that is not its default. */
  previous?: Mapping;
  values: Mapping;
  onChange: (values: Mapping) => void;
}

export function ParamFields({ params, previous = {}, values, onChange }: ParamFieldsProps) {
  return Object.entries(params).map(([name, param]) => {
    const fallback = Object.hasOwn(previous, name)
      ? previous[name]
      : param.required
        ? undefined
        : param.default;
    return (
      <Field
        key={name}
        label={name}
        required={fallback === undefined}
        help={param.description}
        tools={<span className="types">{param.type}</span>}
      >
        <ParamInput
          label={name}
          type={param.type}
          choices={param.choices}
          placeholder={asText(fallback)}
          value={values[name]}
          onChange={(value) => onChange({ ...values, [name]: value })}
        />
      </Field>
    );
  });
}

export function RunDialog({ flow, onClose }: { flow: Flow; onClose: () => void }) {
  const [params, setParams] = useState<Mapping>({});
  const [environment, setEnvironment] = useState(flow.file ? "" : (flow.environments[0] ?? ""));
  const start = useStartRun();
  const deployed = flow.environments.map((name) => [name, `The version deployed to ${name}`] as const);
  const run = () => start.mutate({ name: flow.name, params, environment: environment || undefined });
  return (
    <Dialog
      title={`Run ${flow.name}`}
      description={
        Object.keys(flow.params).length > 0
          ? "A parameter that is left empty takes its default."
          : "This flow takes no parameters."
      }
      onClose={onClose}
      error={start.error}
      action={{ label: "Start run", icon: Play, run, busy: start.isPending }}
    >
      <ParamFields params={flow.params} values={params} onChange={setParams} />
      {deployed.length > 0 && (
        <Field label="What to run">
          <Select
            label="What to run"
            value={environment}
            options={flow.file ? [["", "The saved file"], ...deployed] : deployed}
            onChange={setEnvironment}
          />
        </Field>
      )}
    </Dialog>
  );
}
