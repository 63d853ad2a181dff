/** A branch's cases: a condition and the port that it picks, tested in order. */

import { ArrowUp, Plus, X } from "lucide-react";
import { Button, IconButton } from "@/components/ui/button";
import { freeName, list, type Mapping, mapping, text } from "@/lib/json";
import { isName } from "../document/references";
import { ConditionInput } from "./condition-input";
import type { InputProps } from "./inputs";
import { NameInput } from "./name-input";

function checkPort(name: string): string | undefined {
  if (name === "error") return "'error' is every node's failure port.";
  return isName(name) ? undefined : "Use letters, digits and underscores.";
}

interface BranchCasesProps extends Omit<InputProps, "label"> {
  onRenamePort: (index: number, port: string) => void;
}

export function BranchCases({ value, onChange, place, onRenamePort }: BranchCasesProps) {
  const cases = list(value).map(mapping);
  const change = (index: number, changes: Mapping) =>
    onChange(cases.with(index, { ...cases[index], ...changes }));
  const port = freeName("then", (name) => cases.some((entry) => entry.port === name));
  return (
    <>
      {cases.map((entry, index) => (
        <div className="entry" key={index}>
          <div className="entry-head">
            <NameInput
              label={`Port of case ${index + 1}`}
              value={text(entry.port)}
              check={checkPort}
              of={place && [...place, index]}
              onChange={(port) => onRenamePort(index, port)}
            />
            {index > 0 && (
              <IconButton
                small
                icon={ArrowUp}
                label={`Test case ${index + 1} earlier`}
                onClick={() => onChange(cases.toSpliced(index, 1).toSpliced(index - 1, 0, entry))}
              />
            )}
            <IconButton
              small
              icon={X}
              label={`Remove case ${index + 1}`}
              onClick={() => onChange(cases.toSpliced(index, 1))}
            />
          </div>
          <ConditionInput
            place={place && [...place, index, "when"]}
            label={`Condition of case ${index + 1}`}
            value={entry.when ?? undefined}
            placeholder="${{ total.output > 100 }}"
            onChange={(when) => change(index, { when: when ?? null })}
          />
        </div>
      ))}
      <Button small icon={Plus} onClick={() => onChange([...cases, { when: "${{ true }}", port }])}>
        Add case
      </Button>
      <p className="help">
        The first case that holds picks its port. If none does, the value leaves by else.
      </p>
    </>
  );
}
