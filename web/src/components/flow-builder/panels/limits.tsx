/** Shared limits: those that the flow defines, and the ones in which a node or a whole run takes a place. */

import { Field } from "@/components/ui/form";
import { list, mapping, text } from "@/lib/json";
import type { GraphNode } from "../document/types";
import { Entries } from "../fields/entries";
import { ExpressionInput, NumberInput, TextInput } from "../fields/inputs";
import { useSettings } from "./use-settings";

export function LimitEntries() {
  const bind = useSettings();
  return (
    <Field
      label="Shared limits"
      help="Each holds across all runs and machines. A node takes a place in one under Execution."
    >
      <Entries noun="limit" anyName initial={{ concurrency: 1 }} {...bind("limits")}>
        {({ value, onChange, place }, name) => {
          const own = (key: string) => ({
            value: mapping(value)[key],
            place: place && [...place, key],
            onChange: (next: unknown) => onChange({ ...mapping(value), [key]: next }),
          });
          return (
            <div className="pair">
              <Field label="At once">
                <NumberInput
                  label={`At once in ${name}`}
                  whole
                  min={1}
                  placeholder="Any"
                  {...own("concurrency")}
                />
              </Field>
              <Field label="Rate">
                <TextInput label={`Rate of ${name}`} placeholder="60/minute" {...own("rate")} />
              </Field>
            </div>
          );
        }}
      </Entries>
    </Field>
  );
}

export function TakenLimits({ node }: { node?: GraphNode }) {
  const bind = useSettings(node);
  const defined = Object.keys(mapping(useSettings()("limits").value));
  const [limit, key] = [bind("limit"), bind("limit_key")];
  const taken = list(limit.value).map(text);
  const take = (names: string[]) => limit.onChange(names.length > 1 ? names : names[0]);
  if (defined.length + taken.length === 0 && key.value === undefined) return null;
  return (
    <>
      <Field label={node ? "Takes a place in" : "A whole run takes a place in"}>
        {[...new Set([...defined, ...taken])].map((name) => (
          <label className="row" key={name}>
            <input
              type="checkbox"
              checked={taken.includes(name)}
              onChange={({ target }) =>
                take(target.checked ? [...taken, name] : taken.filter((other) => other !== name))
              }
            />
            {name}
          </label>
        ))}
      </Field>
      {(taken.length > 0 || key.value !== undefined) && (
        <Field label="A separate allowance for each">
          <ExpressionInput
            label="A separate allowance for each"
            placeholder="${{ params.tenant }}"
            {...key}
          />
        </Field>
      )}
    </>
  );
}
