/** A condition: typed as an expression, or built from rows of variable, test and value. */

import { ListFilter, Plus, X } from "lucide-react";
import { use, useId, useState } from "react";
import { Button, IconButton } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Notice } from "@/components/ui/feedback";
import { Select } from "@/components/ui/form";
import { text } from "@/lib/json";
import { ExpressionInput, type InputProps, NamesContext } from "./inputs";
import { isVariable, type Rule, type Rules, readRules, TESTS, writeRules } from "./rules";
import { useVariables } from "./use-variables";

const NEW_RULE: Rule = { variable: "", test: "is", value: "" };

function RulesDialog({ label, value, onChange, onClose }: InputProps & { onClose: () => void }) {
  const variables = useVariables(use(NamesContext)?.() ?? [], "");
  const listId = useId();
  const written = text(value);
  const known = readRules(written);
  const [rules, setRules] = useState<Rules>(known ?? { joiner: "and", rows: [NEW_RULE] });
  const { joiner, rows } = rules;
  const setRows = (next: Rule[]) => setRules({ joiner, rows: next });
  const apply = () => {
    onChange(writeRules(rules));
    onClose();
  };
  const disabledBecause = !rows.every((row) => isVariable(row.variable)) && "Choose a variable in each row.";
  return (
    <Dialog
      title={label}
      description="A number is compared as a number. Put it in quotes if it is text."
      onClose={onClose}
      action={{ label: "Use this rule", run: apply, disabledBecause }}
    >
      {!known && !["", "${{ true }}"].includes(written) && (
        <Notice tone="warning">The condition cannot be shown as rows. A rule built here replaces it.</Notice>
      )}
      <datalist id={listId}>
        {variables.map(({ name, preview }) => (
          <option key={name} value={name} label={preview || undefined} />
        ))}
      </datalist>
      {rows.map((row, index) => {
        const change = (changes: Partial<Rule>) => setRows(rows.with(index, { ...row, ...changes }));
        return (
          <div className="rule" key={index}>
            <input
              aria-label={`Variable ${index + 1}`}
              list={listId}
              placeholder="Choose a variable"
              value={row.variable}
              onChange={({ target }) => change({ variable: target.value })}
            />
            <Select
              label={`Test ${index + 1}`}
              value={row.test}
              options={Object.keys(TESTS)}
              onChange={(test) => change({ test: test as Rule["test"] })}
            />
            {TESTS[row.test].includes("B") && (
              <input
                aria-label={`Value ${index + 1}`}
                value={row.value}
                onChange={({ target }) => change({ value: target.value })}
              />
            )}
            {rows.length > 1 && (
              <IconButton
                small
                icon={X}
                label={`Remove row ${index + 1}`}
                onClick={() => setRows(rows.toSpliced(index, 1))}
              />
            )}
          </div>
        );
      })}
      <div className="row">
        <Button small icon={Plus} onClick={() => setRows([...rows, NEW_RULE])}>
          Add row
        </Button>
        {rows.length > 1 && (
          <Select
            label="Rows that must hold"
            value={joiner}
            options={[
              ["and", "All rows must hold"],
              ["or", "One row is enough"],
            ]}
            onChange={(next) => setRules({ rows, joiner: next === "or" ? "or" : "and" })}
          />
        )}
      </div>
    </Dialog>
  );
}

export function ConditionInput(input: InputProps) {
  const [isBuilding, setBuilding] = useState(false);
  return (
    <div className="beside">
      <ExpressionInput {...input} />
      <IconButton
        icon={ListFilter}
        label={`Build a rule for ${input.label}`}
        onClick={() => setBuilding(true)}
      />
      {isBuilding && <RulesDialog {...input} onClose={() => setBuilding(false)} />}
    </div>
  );
}
