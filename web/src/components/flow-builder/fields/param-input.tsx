/** The input for a value of a flow parameter's type. */

import type { ReactNode } from "react";
import { Select } from "@/components/ui/form";
import { asText, formatJson, parseJson } from "@/lib/json";
import { AnyInput, type InputProps, JsonInput, NumberInput, TextInput } from "./inputs";

interface ChoiceOrProps extends InputProps {
  choices: unknown[];
  /** The input to use if there are no choices, or the value is none of them. */
  children: ReactNode;
}

export function ChoiceOr({ choices, label, value, placeholder, onChange, children }: ChoiceOrProps) {
  const options = choices.map((choice) => [formatJson(choice), asText(choice)] as const);
  const chosen = formatJson(value);
  if (options.length === 0 || (chosen && !options.some(([option]) => option === chosen))) return children;
  return (
    <Select
      label={label}
      value={chosen}
      options={[["", placeholder ? `Default (${placeholder})` : "Not set"], ...options]}
      onChange={(next) => onChange(next === "" ? undefined : parseJson(next))}
    />
  );
}

export function ParamInput({
  type,
  choices = [],
  ...input
}: InputProps & { type: string; choices?: unknown[] }) {
  return (
    <ChoiceOr {...input} choices={type === "boolean" ? [true, false] : choices}>
      <TypedInput {...input} type={type} />
    </ChoiceOr>
  );
}

function TypedInput({ type, ...input }: InputProps & { type: string }) {
  if (type === "number" || type === "integer") return <NumberInput {...input} whole={type === "integer"} />;
  if (["string", "path", "file", "document"].includes(type)) return <TextInput {...input} />;
  if (type === "any") return <AnyInput {...input} />;
  return <JsonInput {...input} placeholder={input.placeholder || "JSON"} />;
}
