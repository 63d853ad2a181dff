/** A branch's cases: a condition and the port that it picks, tested in order. */

import { ArrowUp, Plus, X } from "lucide-react";
import { Button, IconButton } from "@/components/ui/button";
import { NameInput } from "@/components/ui/form";
import { freeName, list, type Mapping, mapping, text } from "@/lib/json";
import { isName } from "../document/references";
import { ExpressionInput, type InputProps } from "./inputs";

function checkPort(name: string): string | undefined {
  if (name === "error") return "'error' is every node's failure port.";
  return isName(name) ? undefined : "Use letters, digits and underscores.";
}

export function BranchCases({ value, onChange }: Omit<InputProps, "label">) {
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
              onChange={(port) => change(index, { port })}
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
          <ExpressionInput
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
