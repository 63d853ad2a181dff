/** One setting of a node, drawn from its config schema. Any of them but code may be an expression. */

import { Braces } from "lucide-react";
import { useState } from "react";
import { IconButton } from "@/components/ui/button";
import { Field, Select } from "@/components/ui/form";
import { formatJson, isMapping, parseJson, text } from "@/lib/json";
import { reference } from "../document/references";
import type { ConfigField } from "../document/types";
import { ExpressionInput, type InputProps, JsonInput, NumberInput, TextInput } from "./inputs";
import { SecretSelect } from "./secret-select";

const SECRET = /^\$\{\{\s*secrets\.(\w+)\s*\}\}$/;
const YES_OR_NO = [
  { label: "Yes", value: true },
  { label: "No", value: false },
];

function SecretPicker({ label, value, onChange }: InputProps) {
  const choose = (name: string) => onChange(name ? reference(`secrets.${name}`) : undefined);
  return <SecretSelect label={label} name={SECRET.exec(text(value))?.[1] ?? ""} onChange={choose} />;
}

function optionsOf(field: ConfigField): { label: string; value?: unknown }[] {
  return field.type === "boolean" ? YES_OR_NO : field.options;
}

function Choice({ field, label, value, onChange }: InputProps & { field: ConfigField }) {
  const options = optionsOf(field);
  const usual = options.find((option) => formatJson(option.value) === formatJson(field.default));
  return (
    <Select
      label={label}
      value={formatJson(value ?? undefined)}
      options={[
        ["", usual ? `Default (${usual.label})` : field.required ? "Choose" : "Not set"],
        ...options.map((option) => [formatJson(option.value), option.label] as const),
      ]}
      onChange={(chosen) => onChange(chosen === "" ? undefined : parseJson(chosen))}
    />
  );
}

export function SchemaField({ field, value, onChange }: Omit<InputProps, "label"> & { field: ConfigField }) {
  const { type, label } = field;
  const isPicked = type === "select" || type === "boolean" || type === "secret";
  const fitsPicker =
    value === undefined ||
    value === null ||
    (type === "secret"
      ? SECRET.test(text(value))
      : optionsOf(field).some((option) => formatJson(option.value) === formatJson(value)));
  const [prefersTyping, setPrefersTyping] = useState(false);
  const typed = prefersTyping || !fitsPicker;
  // Some text settings also take a list, which must not turn into text on being edited.
  const [isStructured] = useState(Array.isArray(value) || (type === "string" && isMapping(value)));
  const placeholder = type !== "json" && Array.isArray(field.default) ? "" : text(field.default);
  const input = { label, value, onChange, placeholder };

  const control = () => {
    if (isPicked && typed) {
      const Input = type === "boolean" ? ExpressionInput : TextInput;
      return (
        <Input
          {...input}
          placeholder="${{ params.name }}"
          onChange={(next) => {
            setPrefersTyping(true);
            onChange(next);
          }}
        />
      );
    }
    if (isPicked)
      return type === "secret" ? <SecretPicker {...input} /> : <Choice {...input} field={field} />;
    if (type === "number" || type === "integer") return <NumberInput {...input} whole={type === "integer"} />;
    if (type === "json" || isStructured)
      return <JsonInput {...input} placeholder={input.placeholder || "JSON, or ${{ ... }}"} />;
    return <TextInput {...input} multiline={type === "textarea"} />;
  };
  const toggle = () => {
    setPrefersTyping(!typed);
    if (typed && !fitsPicker) onChange(undefined);
  };
  return (
    <Field
      label={label}
      required={field.required && field.default === null}
      help={field.description}
      tools={
        isPicked && (
          <IconButton
            small
            icon={Braces}
            label={`Use an expression for ${label}`}
            aria-pressed={typed}
            onClick={toggle}
          />
        )
      }
    >
      {control()}
    </Field>
  );
}
