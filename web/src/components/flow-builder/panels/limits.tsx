/** The fields for shared limits, for those in which a node or a run takes a place, and for a budget's prices. */

import { Field } from "@/components/ui/form";
import { humanize } from "@/lib/format";
import { list, mapping, text } from "@/lib/json";
import type { GraphNode } from "../document/types";
import { Entries, member } from "../fields/entries";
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
        {(limit, name) => (
          <div className="pair">
            <Field label="At once">
              <NumberInput
                label={`At once in ${name}`}
                whole
                min={1}
                placeholder="Any"
                {...member(limit, "concurrency")}
              />
            </Field>
            <Field label="Rate">
              <TextInput label={`Rate of ${name}`} placeholder="60/minute" {...member(limit, "rate")} />
            </Field>
          </div>
        )}
      </Entries>
    </Field>
  );
}

export function PriceEntries() {
  return (
    <Field label="Prices" help="Dollars for a million tokens, for a model whose price dagy does not know.">
      <Entries noun="model" anyName initial={{ input: 0, output: 0 }} {...useSettings()("budget", "prices")}>
        {(price, name) => (
          <div className="pair">
            {["input", "output"].map((side) => (
              <Field key={side} label={humanize(side)}>
                <NumberInput label={`Price of ${side} for ${name}`} min={0} {...member(price, side)} />
              </Field>
            ))}
          </div>
        )}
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
