/** The panel of the selected node: its id, a Config tab and, if it has any code, a Code tab. */

import { CopyPlus, Trash2, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { IconButton } from "@/components/ui/button";
import { Notice } from "@/components/ui/feedback";
import { Field, Section, Select, SwitchField } from "@/components/ui/form";
import { Prose } from "@/components/ui/prose";
import { Tabs } from "@/components/ui/tabs";
import { freeName, list, mapping, text } from "@/lib/json";
import { setSetting } from "../document/edits";
import { EXECUTORS, searchNodes, TASK } from "../document/node-definitions";
import { firstOutput } from "../document/ports";
import { mentionsIn, reference } from "../document/references";
import { checkNodeId, renameNode, renamePort } from "../document/renames";
import type { ConfigField, GraphNode, Problem } from "../document/types";
import { useEditor, useEditorStore } from "../editor/editor-store";
import { deleteSelection, duplicateSelection } from "../editor/use-shortcuts";
import { BranchCases } from "../fields/branch-cases";
import { Entries } from "../fields/entries";
import { NamesContext, NumberInput, TextInput } from "../fields/inputs";
import { NameInput } from "../fields/name-input";
import { EVERYDAY_SETTINGS, SchemaField } from "../fields/schema-field";
import { NodeIcon } from "../library/node-icon";
import { TakenLimits } from "./limits";
import { NodeCode } from "./node-code";
import { InlineFlowSections, LoopSections, loopingKeys, MapSection } from "./node-looping";
import { ConditionsSection, InputsSection } from "./node-wiring";
import { OtherKeys } from "./other-keys";
import { Remedy } from "./remedy";
import { asSwitch, namesInScope, useSettings } from "./use-settings";
import { ProblemText } from "./validation-panel";

const SHOWN_WHOLE_UP_TO = 5;
const DRAWN_KEYS =
  "type description config inputs when after after_any retries retry_delay_seconds timeout_seconds concurrency_limit executor cache reuse limit limit_key".split(
    " ",
  );
const OWN_KEYS: Record<string, string[]> = { python_function: ["call"], subflow: ["flow"] };

interface Props {
  node: GraphNode;
  disabled: boolean;
}

function SettingsSections({ node, disabled }: Props) {
  const bind = useSettings(node);
  const config = mapping(node.spec.config);
  const schema = node.definition?.config_schema ?? [];
  // A Task's language is chosen beside its code, and its limits are JavaScript's alone.
  const isHidden = (name: string) =>
    node.type === "task" &&
    (name === "language" ||
      (name !== "import_path" && config.language !== "javascript" && !(name in config)));
  const fields = schema.filter(({ name, type }) => type !== "code" && !isHidden(name));
  // As it was on opening, so that a field does not move while it is being filled in.
  const [given] = useState(config);
  const isMain = ({ name, type, required }: ConfigField) =>
    required ||
    type === "textarea" ||
    name in given ||
    EVERYDAY_SETTINGS.has(name) ||
    fields.length <= SHOWN_WHOLE_UP_TO;
  const further = fields.filter((field) => !isMain(field));
  const strays = Object.keys(config).filter((name) => !schema.some((field) => field.name === name));
  const { edit } = useEditorStore().getState();
  const renameCase = (index: number, port: string) =>
    edit((draft, { graph }) => {
      const ports = list(config.cases).map((entry) => text(mapping(entry).port));
      const [old = "", current = node] = [ports[index], graph.nodes.get(node.path)];
      if (ports.indexOf(old) === ports.lastIndexOf(old)) renamePort(draft, graph, current, old, port);
      setSetting(draft, node, ["config", "cases", index, "port"], port);
    });
  const draw = (field: ConfigField) =>
    node.type === "branch" && Array.isArray(config.cases) ? (
      <BranchCases key={field.name} {...bind("config", "cases")} onRenamePort={renameCase} />
    ) : (
      <SchemaField
        key={field.name}
        field={node.definition?.shapes[field.name] ?? field}
        {...bind("config", field.name)}
      />
    );
  const isFunction = node.type === "python_function";
  if (node.container || (fields.length + strays.length === 0 && !isFunction)) return null;
  return (
    <>
      <Section title="Settings" disabled={disabled}>
        {isFunction && (
          <Field
            label="Import path"
            required
            help="A function that is importable, or in a file beside the flow."
          >
            <TextInput label="Import path" literal placeholder="steps:total" {...bind("call")} />
          </Field>
        )}
        {fields.filter(isMain).map(draw)}
        {strays.length > 0 && node.definition && (
          <p className="help">This node type has no settings by these names:</p>
        )}
        <Entries noun="setting" closed except={schema.map(({ name }) => name)} {...bind("config")} />
      </Section>
      {further.length > 0 && (
        <Section title="More settings" disabled={disabled} open={further.length === fields.length}>
          {further.map(draw)}
        </Section>
      )}
    </>
  );
}

function TypeSection({ node, disabled }: Props) {
  const { onChange } = useSettings(node)("type");
  const catalogue = useEditor((state) => state.catalogue);
  const types = searchNodes(catalogue, "").map(
    ({ node_type, label }) => [node_type, `${label} (${node_type})`] as const,
  );
  return (
    <Section title="Type" disabled={disabled}>
      <Select label="Node type" value={node.type} options={types} onChange={onChange} />
    </Section>
  );
}

function ExecutionSection({ node, disabled }: Props) {
  const bind = useSettings(node);
  const executor = bind("executor");
  return (
    <Section title="Execution" disabled={disabled} open={!node.container}>
      <div className="pair">
        <Field label="Retries">
          <NumberInput label="Retries" literal whole min={0} max={10} placeholder="0" {...bind("retries")} />
        </Field>
        <Field label="Retry delay (s)">
          <NumberInput label="Retry delay" literal min={0} placeholder="1" {...bind("retry_delay_seconds")} />
        </Field>
        <Field label="Timeout (s)">
          <NumberInput label="Timeout" literal min={0} placeholder="None" {...bind("timeout_seconds")} />
        </Field>
        <Field label="Concurrency limit">
          <NumberInput
            label="Concurrency limit"
            literal
            whole
            min={0}
            placeholder="None"
            {...bind("concurrency_limit")}
          />
        </Field>
      </div>
      <Field label="Executor">
        <Select
          label="Executor"
          value={text(executor.value)}
          options={[["", "The flow's"], ...EXECUTORS]}
          onChange={(name) => executor.onChange(name || undefined)}
        />
      </Field>
      <TakenLimits node={node} />
      <SwitchField
        label="Cache"
        help="Keep the result for any run with the same code and inputs."
        {...asSwitch(bind("cache"))}
      />
      <SwitchField
        label="Reuse in a rerun"
        help="Turn it off for a step that must always run."
        {...asSwitch(bind("reuse"), true)}
      />
    </Section>
  );
}

function AboutSection({ node, disabled }: Props) {
  const bind = useSettings(node);
  const outputs = useSettings()("outputs");
  const entries = mapping(outputs.value);
  const port = firstOutput(node);
  const names = mentionsIn(entries, []).flatMap(({ name, exact, keys }) =>
    name === node.id && exact && keys.length === 1 ? keys : [],
  );
  const expose = (exposed: boolean) => {
    const rest = Object.entries(entries).filter(([name]) => !names.includes(name));
    if (exposed)
      rest.push([
        freeName(node.id, (name) => Object.hasOwn(entries, name)),
        reference(`${node.id}.${port?.id}`),
      ]);
    outputs.onChange(rest.length > 0 ? Object.fromEntries(rest) : undefined);
  };
  return (
    <Section title="About" disabled={disabled}>
      {node.scope === "" && port && (
        <SwitchField
          label="Output of the flow"
          help="A run returns this node's result."
          checked={names.length > 0}
          onChange={expose}
        />
      )}
      <Field label="Description">
        <TextInput label="Description" literal multiline {...bind("description")} />
      </Field>
    </Section>
  );
}

interface NodeConfigPanelProps {
  node: GraphNode;
  problems: Problem[];
  tab: string;
  onTab: (tab: string) => void;
  lastRun: ReactNode;
  footer: ReactNode;
}

export function NodeConfigPanel({ node, problems, tab, onTab, lastRun, footer }: NodeConfigPanelProps) {
  const store = useEditorStore();
  const { graph, edit, select, readOnly } = useEditor((state) => state);
  const props = { node, disabled: readOnly };
  const codeFields = node.definition?.config_schema.filter((field) => field.type === "code") ?? [];
  const config = (
    <div className="sections">
      {node.definition?.description && (
        <p className="help lead">
          <Prose>{node.definition.description}</Prose>
        </p>
      )}
      {!node.definition && !node.container && <TypeSection {...props} />}
      <SettingsSections key={node.type} {...props} />
      {node.type === "loop" ? <LoopSections {...props} /> : <InputsSection {...props} />}
      {node.container === "subflow" && <InlineFlowSections {...props} />}
      <ExecutionSection {...props} />
      <ConditionsSection {...props} />
      {node.type !== "loop" && <MapSection {...props} />}
      <AboutSection {...props} />
      <OtherKeys {...props} drawn={[...DRAWN_KEYS, ...loopingKeys(node), ...(OWN_KEYS[node.type] ?? [])]} />
    </div>
  );
  // A field shows its own mistake, and a node that was just added is not yet meant to be connected.
  const worst = problems.find(
    ({ node: path, code }) => path === node.path && !["mistake", "orphan"].includes(code),
  );
  return (
    <NamesContext value={() => namesInScope(store.getState(), node.scope, node)}>
      <aside className="panel" aria-label="Node settings">
        <header className="panel-head">
          <NodeIcon of={node.definition ?? TASK} />
          <fieldset disabled={readOnly}>
            <NameInput
              label="Node id"
              value={node.id}
              of={node.keys}
              check={(id) => checkNodeId(graph, node, id)}
              onChange={(id) => edit((draft) => [renameNode(draft, graph, node, id)])}
            />
            <small>{node.definition?.label ?? node.type}</small>
          </fieldset>
          {!readOnly && (
            <IconButton icon={CopyPlus} label="Duplicate" onClick={() => duplicateSelection(store)} />
          )}
          {!readOnly && (
            <IconButton icon={Trash2} label="Delete" keys="Del" onClick={() => deleteSelection(store)} />
          )}
          <IconButton icon={X} label="Close panel" keys="Esc" onClick={() => select({})} />
        </header>
        <Tabs
          key={node.path}
          label="Node"
          value={tab}
          onChange={onTab}
          tabs={{
            Config: config,
            Code: codeFields.length > 0 && <NodeCode node={node} fields={codeFields} />,
            "Last run": lastRun,
          }}
        />
        {!node.definition && !node.container && (
          <Notice tone="warning">
            The type {node.type} is not installed here. The node is saved back as it is, with its connections.
          </Notice>
        )}
        {node.definition && worst && (
          <Notice tone={worst.severity}>
            <ProblemText problem={worst} /> <Remedy problem={worst} />
          </Notice>
        )}
        {footer}
      </aside>
    </NamesContext>
  );
}
