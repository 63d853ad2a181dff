/** The sections of the node panel that say what a node reads and when it starts. All of it works by keyboard. */

import { Link2, X } from "lucide-react";
import { Button, IconButton } from "@/components/ui/button";
import { Field, Section } from "@/components/ui/form";
import { Menu } from "@/components/ui/menu";
import { list, text } from "@/lib/json";
import { checkConnection } from "../document/connection-validator";
import { setSetting } from "../document/edits";
import { isOutbound, ORDER_PORT, portsWithRole } from "../document/ports";
import type { GraphNode, Port } from "../document/types";
import { useEditorStore } from "../editor/editor-store";
import { join } from "../editor/join";
import { ConditionInput } from "../fields/condition-input";
import { Entries } from "../fields/entries";
import { AnyInput } from "../fields/inputs";
import { ChoiceOr } from "../fields/param-input";
import { type Bind, useSettings } from "./use-settings";

/** Offers every output that could be dragged to this port. */
export function ConnectMenu({ node, port }: { node: GraphNode; port: Port }) {
  const store = useEditorStore();
  const sources = () => {
    const { graph } = store.getState();
    return [...graph.nodes.values()].flatMap((source) =>
      source.ports.filter(isOutbound).map((from) => {
        const connection = {
          source: source.path,
          sourceHandle: from.handle,
          target: node.path,
          targetHandle: port.handle,
        };
        const label = from.role === "variable" ? from.id : `${source.id}.${from.id}`;
        const fits = checkConnection(graph, connection).length === 0;
        return fits && { label, run: () => join(store, connection) };
      }),
    );
  };
  return <Menu small icon={Link2} label={`Connect ${port.id}`} items={sources} />;
}

export function InputsSection({ node, disabled }: { node: GraphNode; disabled: boolean }) {
  const bind = useSettings(node);
  const ports = portsWithRole(node, "input");
  const fixed = ports.filter((port) => port.declared);
  const hasFurther = node.openInputs || fixed.length < ports.length;
  if (ports.length === 0 && !hasFurther) return null;
  return (
    <Section title="Inputs" disabled={disabled}>
      {fixed.map((port) => (
        <Field
          key={port.id}
          label={port.id}
          required={port.required}
          help={port.description}
          tools={
            <>
              <span className="types">{port.types.join(" | ")}</span>
              <ConnectMenu node={node} port={port} />
            </>
          }
        >
          <ChoiceOr choices={port.choices} label={port.id} {...bind("inputs", port.id)}>
            <AnyInput label={port.id} placeholder="Connect, or type a value" {...bind("inputs", port.id)} />
          </ChoiceOr>
        </Field>
      ))}
      {hasFurther && <Entries noun="input" except={fixed.map((port) => port.id)} {...bind("inputs")} />}
    </Section>
  );
}

function OrderList({ bind, setting }: { bind: Bind; setting: string }) {
  const { value, onChange } = bind(setting);
  const entries = list(value);
  return (
    <div className="chips">
      {entries.map((entry, index) => (
        <span className="chip" key={index}>
          {text(entry)}
          <IconButton
            small
            icon={X}
            label={`Stop waiting for ${text(entry)}`}
            onClick={() => onChange(entries.length > 1 ? entries.toSpliced(index, 1) : undefined)}
          />
        </span>
      ))}
    </div>
  );
}

export function ConditionsSection({ node, disabled }: { node: GraphNode; disabled: boolean }) {
  const bind = useSettings(node);
  const { edit } = useEditorStore().getState();
  const [all, any] = [list(node.spec.after), list(node.spec.after_any)];
  const swap = (from: string, to: string) =>
    edit((draft) => {
      setSetting(draft, node, [to], [...all, ...any]);
      setSetting(draft, node, [from], undefined);
    });
  return (
    <Section
      title="Conditions"
      disabled={disabled}
      open={node.spec.when !== undefined || all.length + any.length > 0}
    >
      <Field
        label="Run only when"
        help="If it is false, this node is skipped, and so is what needs its output."
      >
        <ConditionInput label="Run only when" placeholder="${{ total.output > 0 }}" {...bind("when")} />
      </Field>
      <Field
        label="Run after"
        help="Order without data: every one of these must have emitted."
        tools={<ConnectMenu node={node} port={ORDER_PORT} />}
      >
        <OrderList bind={bind} setting="after" />
      </Field>
      {any.length > 0 && (
        <Field label="Run after any" help="One of these is enough.">
          <OrderList bind={bind} setting="after_any" />
        </Field>
      )}
      {all.length + any.length > 1 && (
        <Button
          small
          onClick={() => (all.length > 0 ? swap("after", "after_any") : swap("after_any", "after"))}
        >
          {all.length > 0 ? "Need only one of them" : "Need all of them"}
        </Button>
      )}
    </Section>
  );
}
