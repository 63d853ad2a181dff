/** A JSON Schema as a list of fields. What the rows do not show is kept as it is. */

import { Field, Select, SwitchField } from "@/components/ui/form";
import { list, type Mapping, mapping, renameKey, text } from "@/lib/json";
import { Entries, member } from "./entries";
import { type InputProps, NamesContext, NumberInput, TextInput } from "./inputs";
import { Items } from "./items";

const KINDS: Record<string, Mapping> = {
  Text: { type: "string" },
  "One of a few texts": { type: "string", enum: [""] },
  Date: { type: "string", format: "date" },
  "Email address": { type: "string", format: "email" },
  Number: { type: "number" },
  "Whole number": { type: "integer" },
  "Yes or no": { type: "boolean" },
  List: { type: "array", items: { type: "string" } },
  "Group of fields": { type: "object" },
};
const OWN_TO_A_KIND = [
  "type",
  "enum",
  "format",
  "items",
  "properties",
  "required",
  "minimum",
  "maximum",
  "pattern",
];

function kindOf({ type, format, enum: choices }: Mapping): string {
  const fits = (kind: Mapping) =>
    kind.type === (type ?? (choices && "string")) && kind.format === format && !kind.enum === !choices;
  return Object.keys(KINDS).find((name) => fits(mapping(KINDS[name]))) ?? "As in the JSON";
}

function without(schema: Mapping, keys: string[]): Mapping {
  return Object.fromEntries(Object.entries(schema).filter(([key]) => !keys.includes(key)));
}

function Kind({ label, value, onChange, place }: InputProps) {
  const schema = mapping(value);
  const kind = kindOf(schema);
  const bind = (key: string) => member({ value, onChange, place }, key);
  return (
    <>
      <Select
        label={`Kind of ${label}`}
        value={kind}
        options={Object.keys(KINDS)}
        onChange={(next) => onChange({ ...without(schema, OWN_TO_A_KIND), ...KINDS[next] })}
      />
      {schema.enum !== undefined && (
        <Items noun="choice" label={label} initial="" {...bind("enum")}>
          {(input) => <TextInput {...input} onChange={(typed) => input.onChange(typed ?? "")} />}
        </Items>
      )}
      {["number", "integer"].includes(text(schema.type)) && (
        <div className="pair">
          <NumberInput label={`Least ${label}`} placeholder="At least" {...bind("minimum")} />
          <NumberInput label={`Most ${label}`} placeholder="At most" {...bind("maximum")} />
        </div>
      )}
      {schema.type === "array" && (
        <Field label="Each item">
          <Kind label={`each of ${label}`} {...bind("items")} />
        </Field>
      )}
      {schema.type === "object" && <Fields label={label} value={value} onChange={onChange} place={place} />}
    </>
  );
}

function Fields({ value, onChange, place }: InputProps) {
  const schema = mapping(value);
  const [properties, required] = [mapping(schema.properties), list(schema.required)];
  const write = (next: Mapping, needed: unknown[]) =>
    onChange(
      without(
        { type: "object", ...schema, properties: next, required: needed },
        needed.length > 0 ? [] : ["required"],
      ),
    );
  const change = (next: Mapping = {}) => {
    const added = Object.keys(next).filter((name) => !Object.hasOwn(properties, name));
    const isKept = (name: unknown) =>
      Object.hasOwn(next, text(name)) || !Object.hasOwn(properties, text(name));
    write(next, [...required.filter(isKept), ...added]);
  };
  const rename = (from: string, to: string) =>
    write(
      renameKey(properties, from, to),
      required.map((name) => (name === from ? to : name)),
    );
  return (
    <Entries
      noun="field"
      anyName
      initial={KINDS.Text}
      value={properties}
      place={place && [...place, "properties"]}
      onChange={change}
      onRename={rename}
    >
      {(field, name) => (
        <>
          <Kind {...field} />
          <TextInput
            label={`Meaning of ${name}`}
            placeholder="What it means"
            {...member(field, "description")}
          />
          <SwitchField
            label={`${name} is required`}
            checked={required.includes(name)}
            onChange={(isOn) =>
              write(properties, isOn ? [...required, name] : required.filter((other) => other !== name))
            }
          />
        </>
      )}
    </Entries>
  );
}

export function SchemaBuilder(input: InputProps) {
  const { type = "object" } = mapping(input.value);
  // A schema whose last field is removed asks for nothing.
  const change = (next: unknown) => {
    const { type, properties, ...rest } = mapping(next);
    const isEmpty = type === "object" && Object.keys({ ...mapping(properties), ...rest }).length === 0;
    input.onChange(isEmpty ? undefined : next);
  };
  return (
    <NamesContext value={undefined}>
      {type === "object" ? <Fields {...input} onChange={change} /> : <Kind {...input} />}
    </NamesContext>
  );
}
