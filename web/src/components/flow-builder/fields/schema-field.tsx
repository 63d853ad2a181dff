/** One setting of a node, drawn from its config schema. Any of them but code may be an expression. */

import { Braces } from "lucide-react";
import { useState } from "react";
import { IconButton } from "@/components/ui/button";
import { Field, Folded, Select } from "@/components/ui/form";
import { formatJson, isMapping, mapping, parseJson, text } from "@/lib/json";
import { reference } from "../document/references";
import type { ConfigField, Shape } from "../document/types";
import { ConditionInput } from "./condition-input";
import { Entries, member } from "./entries";
import { AnyInput, ExpressionInput, type InputProps, JsonInput, NumberInput, TextInput } from "./inputs";
import { Items } from "./items";
import { SchemaBuilder } from "./schema-builder";
import { SecretSelect } from "./secret-select";

const SECRET = /^\$\{\{\s*secrets\.(\w+)\s*\}\}$/;
/** The optional settings of a long form that most users need; the others are folded away. */
export const EVERYDAY_SETTINGS = new Set(
  "provider model api_key operation format method key prefix url to username password channel webhook_url token text_column args body keys rename types when description content schema parameters".split(
    " ",
  ),
);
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

type Setting = ConfigField & Partial<Pick<Shape, "holds" | "parts">>;

const ANYTHING: Setting = {
  name: "",
  label: "",
  type: "json",
  required: false,
  default: null,
  options: [],
  description: "",
};

function initialOf({ holds, type, options }: Setting): unknown {
  if (holds) return holds === "list" ? [] : {};
  return type === "select" ? options[0]?.value : type === "string" ? "" : null;
}

/** One item of a list, or one entry's value. It stays while its field is empty. */
function Part({ field, ...input }: InputProps & { field: Setting }) {
  const onChange = (next: unknown) => input.onChange(next ?? initialOf(field));
  if (field.holds)
    return (
      <div className="entry">
        <Builder {...input} field={field} onChange={onChange} />
      </div>
    );
  return field.type === "json" ? (
    <AnyInput {...input} keep />
  ) : (
    <Control {...input} field={field} onChange={onChange} typed={!fitsPicker(field, input.value)} />
  );
}

function Members({ parts, value, onChange, place }: Omit<InputProps, "label"> & { parts: Setting[] }) {
  const [given] = useState(mapping(value));
  const isMain = (part: Setting) => part.required || part.name in given || EVERYDAY_SETTINGS.has(part.name);
  const change = (next: unknown) => onChange(Object.keys(mapping(next)).length > 0 ? next : undefined);
  const draw = (part: Setting) => (
    <SchemaField key={part.name} field={part} {...member({ value, place, onChange: change }, part.name)} />
  );
  return (
    <>
      {parts.filter(isMain).map(draw)}
      {!parts.every(isMain) && (
        <Folded title="More">{parts.filter((part) => !isMain(part)).map(draw)}</Folded>
      )}
    </>
  );
}

/** The form for a list, a mapping or a schema. One that is not of its declared shape is drawn as what it is. */
function Builder({ field, ...input }: InputProps & { field: Setting }) {
  const { value } = input;
  const holds = Array.isArray(value)
    ? "list"
    : isMapping(value) && field.holds === "list"
      ? "entries"
      : (field.holds ?? "entries");
  const parts = holds === field.holds ? (field.parts ?? []) : [];
  const [part = ANYTHING] = parts;
  if (holds === "schema") return <SchemaBuilder {...input} />;
  if (holds === "members") return <Members {...input} parts={parts} />;
  const draw = (each: InputProps) => <Part {...each} field={part} />;
  if (holds === "list")
    return (
      <Items noun="item" initial={initialOf(part)} {...input}>
        {draw}
      </Items>
    );
  return (
    <Entries noun="entry" anyName initial={initialOf(part)} {...input}>
      {draw}
    </Entries>
  );
}

function isPicked({ type }: Setting): boolean {
  return type === "select" || type === "boolean" || type === "secret";
}

function fitsPicker(field: Setting, value: unknown): boolean {
  if (value === undefined || value === null) return true;
  if (field.type === "secret") return SECRET.test(text(value));
  return optionsOf(field).some((option) => formatJson(option.value) === formatJson(value));
}

function Control({ field, typed, ...input }: InputProps & { field: Setting; typed: boolean }) {
  const { type } = field;
  const { value } = input;
  // Some text settings also take a list, which must not turn into text on being edited.
  const [isStructured] = useState(Array.isArray(value) || (type === "string" && isMapping(value)));
  if (isPicked(field) && typed) {
    const Input = type === "boolean" ? ExpressionInput : TextInput;
    return <Input {...input} placeholder="${{ params.name }}" />;
  }
  if (isPicked(field))
    return type === "secret" ? <SecretPicker {...input} /> : <Choice {...input} field={field} />;
  if (type === "number" || type === "integer") return <NumberInput {...input} whole={type === "integer"} />;
  if (type !== "json" && !isStructured) return <TextInput {...input} multiline={type === "textarea"} />;
  const canBuild = value === undefined || value === null || Array.isArray(value) || isMapping(value);
  return (
    <div className="stack builder-of-value">
      {canBuild && <Builder {...input} field={field} />}
      <Folded title="As JSON or an expression" open={!canBuild}>
        <JsonInput {...input} placeholder={input.placeholder || "JSON, or ${{ ... }}"} />
      </Folded>
    </div>
  );
}

export function SchemaField({
  field,
  value,
  onChange,
  place,
}: Omit<InputProps, "label"> & { field: Setting }) {
  const { type, label } = field;
  const [prefersTyping, setPrefersTyping] = useState(false);
  const fits = fitsPicker(field, value);
  const typed = prefersTyping || !fits;
  const isCondition = field.name === "when" && type === "boolean";
  const placeholder = type !== "json" && Array.isArray(field.default) ? "" : text(field.default);
  const change = (next: unknown) => {
    setPrefersTyping(typed);
    onChange(next);
  };
  const input = { label, value, place, placeholder, onChange: change };
  const toggle = () => {
    setPrefersTyping(!typed);
    if (!fits) onChange(undefined);
  };
  return (
    <Field
      label={label}
      required={field.required && field.default === null}
      help={field.description}
      tools={
        isPicked(field) &&
        !isCondition && (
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
      {isCondition ? <ConditionInput {...input} /> : <Control {...input} field={field} typed={typed} />}
    </Field>
  );
}
