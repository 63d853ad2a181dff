/** The panel of the flow itself: its name and version, parameters, outputs, triggers and limits. */

import { Settings2, X } from "lucide-react";
import { IconButton } from "@/components/ui/button";
import { Field, Section, Select, SwitchField } from "@/components/ui/form";
import { text } from "@/lib/json";
import { EXECUTORS } from "../document/node-definitions";
import { useEditor, useEditorStore } from "../editor/editor-store";
import { Entries } from "../fields/entries";
import { NamesContext, NumberInput, TextInput } from "../fields/inputs";
import { NameInput } from "../fields/name-input";
import { checkFlowName } from "../file/file-dialogs";
import { LimitEntries, PriceEntries, TakenLimits } from "./limits";
import { OtherKeys } from "./other-keys";
import { ParamEntries } from "./param-entries";
import { Triggers } from "./triggers";
import { asSwitch, namesInScope, useSettings } from "./use-settings";

const DRAWN_KEYS =
  "dagy name description version environment executor params nodes outputs triggers fail_fast budget max_concurrent_runs timeout_seconds limits limit limit_key ui".split(
    " ",
  );

/** `name` is what the flow is called if its file does not say. */
export function FlowConfigPanel({ name, onClose }: { name: string; onClose: () => void }) {
  const store = useEditorStore();
  const disabled = useEditor((state) => state.readOnly);
  const bind = useSettings();
  const [written, executor] = [bind("name"), bind("executor")];
  return (
    <aside className="panel" aria-label="Flow settings">
      <header className="panel-head">
        <Settings2 />
        <h2>Flow settings</h2>
        <IconButton icon={X} label="Close panel" onClick={onClose} />
      </header>
      <div className="sections">
        <Section title="General" disabled={disabled}>
          <Field label="Name">
            <NameInput
              label="Name"
              value={text(written.value) || name}
              of={[]}
              check={checkFlowName}
              onChange={written.onChange}
            />
          </Field>
          <Field label="Description">
            <TextInput label="Description" multiline {...bind("description")} />
          </Field>
          <div className="pair">
            <Field label="Version">
              <TextInput label="Version" {...bind("version")} />
            </Field>
            <Field label="Environment">
              <TextInput label="Environment" placeholder="default" {...bind("environment")} />
            </Field>
          </div>
          <Field label="Executor">
            <Select
              label="Executor"
              value={text(executor.value)}
              options={[["", "Default"], ...EXECUTORS]}
              onChange={(chosen) => executor.onChange(chosen || undefined)}
            />
          </Field>
        </Section>
        <Section title="Parameters" disabled={disabled}>
          <ParamEntries {...bind("params")} />
        </Section>
        <Section title="Outputs" disabled={disabled}>
          <NamesContext value={() => namesInScope(store.getState(), "")}>
            <Entries noun="output" {...bind("outputs")} />
          </NamesContext>
        </Section>
        <Section title="Triggers" disabled={disabled}>
          <Triggers />
        </Section>
        <Section title="Limits" disabled={disabled}>
          <SwitchField
            label="Fail fast"
            help="Cancel the other branches at the first failure."
            {...asSwitch(bind("fail_fast"))}
          />
          <div className="pair">
            <Field label="Token budget">
              <NumberInput
                label="Token budget"
                whole
                min={0}
                placeholder="None"
                {...bind("budget", "tokens")}
              />
            </Field>
            <Field label="Budget in dollars">
              <NumberInput label="Budget in dollars" min={0} placeholder="None" {...bind("budget", "usd")} />
            </Field>
            <Field label="Runs at once">
              <NumberInput
                label="Runs at once"
                whole
                min={0}
                placeholder="Any"
                {...bind("max_concurrent_runs")}
              />
            </Field>
            <Field label="Timeout of a run (s)">
              <NumberInput label="Timeout of a run" min={0} placeholder="None" {...bind("timeout_seconds")} />
            </Field>
          </div>
          {bind("budget", "usd").value !== undefined && <PriceEntries />}
          <LimitEntries />
          <TakenLimits />
        </Section>
        <OtherKeys drawn={DRAWN_KEYS} disabled={disabled} />
      </div>
    </aside>
  );
}
