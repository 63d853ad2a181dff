/** The sections of the node panel for a loop, a map, and what a container passes out. */

import { Field, Section, Select, SwitchField } from "@/components/ui/form";
import { text } from "@/lib/json";
import { setSetting } from "../document/edits";
import { isStateLoop } from "../document/ports";
import { isName, RESERVED_NAMES } from "../document/references";
import { renameItem } from "../document/renames";
import type { GraphNode } from "../document/types";
import { useEditor, useEditorStore } from "../editor/editor-store";
import { ConditionInput } from "../fields/condition-input";
import { Entries } from "../fields/entries";
import { ExpressionInput, NamesContext, NumberInput } from "../fields/inputs";
import { NameInput } from "../fields/name-input";
import { ParamEntries } from "./param-entries";
import { asSwitch, namesInScope, useSettings } from "./use-settings";

interface Props {
  node: GraphNode;
  disabled: boolean;
}

const ITEM_SETTINGS = [
  "for_each",
  "as",
  "key",
  "concurrency",
  "keep_going",
  "break_if",
  "continue_if",
  "outputs",
];
const STATE_SETTINGS = ["state", "while", "next", "max_iterations"];

/** The keys that these sections draw for a node. */
export function loopingKeys({ type, spec }: GraphNode): string[] {
  if (type !== "loop")
    return spec.for_each === undefined ? [] : ITEM_SETTINGS.filter((key) => key !== "outputs");
  return ["nodes", ...(isStateLoop(spec) ? STATE_SETTINGS : ITEM_SETTINGS)];
}

/** Expressions within are read at the end of a turn, where the container's own nodes are in sight. */
function Inside({ node, children }: { node: GraphNode; children: React.ReactNode }) {
  const store = useEditorStore();
  const names = () => namesInScope(store.getState(), node.container ? node.path : node.scope, node);
  return <NamesContext value={names}>{children}</NamesContext>;
}

function ItemSettings({ node }: { node: GraphNode }) {
  const bind = useSettings(node);
  const { edit, graph } = useEditor((state) => state);
  const checkItem = (name: string) => {
    const isTaken =
      (RESERVED_NAMES.has(name) && name !== "item") ||
      [...graph.nodes.values()].some(({ id }) => id === name);
    return !isName(name)
      ? "Use letters, digits and underscores."
      : isTaken
        ? "This name is in use."
        : undefined;
  };
  return (
    <>
      <Field
        label="For each"
        required={node.type === "loop"}
        help="A list or a table. The results keep its order."
      >
        <ExpressionInput label="For each" placeholder="${{ load.data_out }}" {...bind("for_each")} />
      </Field>
      {(node.type === "loop" || node.spec.for_each !== undefined) && (
        <>
          <div className="pair">
            <Field label="Call each one">
              <NameInput
                label="Call each one"
                value={text(node.spec.as) || "item"}
                of={node.keys}
                check={checkItem}
                onChange={(name) => edit((draft) => renameItem(draft, graph, node, name))}
              />
            </Field>
            <Field label="Items at once">
              <NumberInput
                label="Items at once"
                whole
                literal
                min={1}
                placeholder={node.type === "loop" ? "1" : "All"}
                {...bind("concurrency")}
              />
            </Field>
          </div>
          <SwitchField
            label="Keep going after a failure"
            help="Failed items are listed on the port failed."
            {...asSwitch(bind("keep_going"))}
          />
          <Field label="Key" help="Names each turn, in place of its index.">
            <ExpressionInput label="Key" placeholder="${{ item.id }}" {...bind("key")} />
          </Field>
          <Inside node={node}>
            <Field label="Break if">
              <ConditionInput label="Break if" {...bind("break_if")} />
            </Field>
            <Field label="Continue if" help="That turn adds nothing to the results.">
              <ConditionInput label="Continue if" {...bind("continue_if")} />
            </Field>
          </Inside>
        </>
      )}
    </>
  );
}

function StateSettings({ node }: { node: GraphNode }) {
  const bind = useSettings(node);
  const state = bind("state");
  return (
    <>
      <Field label="While" required help="Tested before each turn.">
        <ConditionInput label="While" placeholder="${{ state.count < 10 }}" {...bind("while")} />
      </Field>
      <Field label="At most this many turns" required help="Reaching it fails the loop.">
        <NumberInput label="At most this many turns" whole literal min={1} {...bind("max_iterations")} />
      </Field>
      <h4>State at the start</h4>
      <Entries noun="value" {...state} onChange={(entries) => state.onChange(entries ?? {})} />
      <h4>State for the next turn</h4>
      <Inside node={node}>
        {node.ports.map(
          ({ role, id }) =>
            role === "result" && (
              <Field key={id} label={id}>
                <ExpressionInput label={`Next ${id}`} placeholder="Unchanged" {...bind("next", id)} />
              </Field>
            ),
        )}
      </Inside>
    </>
  );
}

export function LoopSections({ node, disabled }: Props) {
  const bind = useSettings(node);
  const { edit } = useEditorStore().getState();
  const onState = isStateLoop(node.spec);
  const changeForm = (form: string) =>
    edit((draft) => {
      for (const setting of form === "state" ? ITEM_SETTINGS : STATE_SETTINGS)
        setSetting(draft, node, [setting], undefined);
      if (form !== "state") return;
      const start = {
        state: { count: 0 },
        while: "${{ state.count < 3 }}",
        next: { count: "${{ state.count + 1 }}" },
        max_iterations: 100,
      };
      for (const [setting, value] of Object.entries(start)) setSetting(draft, node, [setting], value);
    });
  return (
    <>
      <Section title="Loop" disabled={disabled}>
        <Select
          label="Kind of loop"
          value={onState ? "state" : "items"}
          options={[
            ["items", "Once for each item"],
            ["state", "While a condition holds"],
          ]}
          onChange={changeForm}
        />
        {onState ? <StateSettings node={node} /> : <ItemSettings node={node} />}
      </Section>
      {!onState && (
        <Section title="Collect" disabled={disabled}>
          <p className="help">Outside the loop, each of these is a list with a value per item.</p>
          <Inside node={node}>
            <Entries noun="output" {...bind("outputs")} />
          </Inside>
        </Section>
      )}
    </>
  );
}

export function MapSection({ node, disabled }: Props) {
  return (
    <Section title="Repeat" disabled={disabled} open={node.spec.for_each !== undefined}>
      <ItemSettings node={node} />
    </Section>
  );
}

export function InlineFlowSections({ node, disabled }: Props) {
  const bind = useSettings(node);
  return (
    <>
      <Section title="Its parameters" disabled={disabled} open={false}>
        <ParamEntries {...bind("flow", "params")} />
      </Section>
      <Section title="Its outputs" disabled={disabled}>
        <Inside node={node}>
          <Entries noun="output" {...bind("flow", "outputs")} />
        </Inside>
      </Section>
    </>
  );
}
