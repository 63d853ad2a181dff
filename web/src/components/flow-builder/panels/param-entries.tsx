/** The parameters that a flow declares. */

import { Field, Select } from "@/components/ui/form";
import { type Mapping, mapping, text } from "@/lib/json";
import { Entries, member } from "../fields/entries";
import { NamesContext, TextInput } from "../fields/inputs";
import { ParamInput } from "../fields/param-input";
import type { Binding } from "./use-settings";

const TYPES =
  "string integer number boolean path list json dataframe any embedding event document binary file image".split(
    " ",
  );

/** A parameter as a mapping, also where the file gives only its type. */
export function readParam(param: unknown): Mapping & { type: string } {
  const settings = typeof param === "string" ? { type: param } : mapping(param);
  return { ...settings, type: text(settings.type) || "any" };
}

export function ParamEntries(binding: Binding) {
  return (
    <NamesContext value={undefined}>
      <Entries noun="param" initial={{ type: "string" }} {...binding}>
        {({ value, onChange, place }, name) => {
          const param = readParam(value);
          const bind = (setting: string) =>
            member({ value: typeof value === "string" ? param : value, onChange, place }, setting);
          return (
            <>
              <div className="pair">
                <Field label="Type">
                  <Select label={`Type of ${name}`} options={TYPES} {...bind("type")} value={param.type} />
                </Field>
                <Field label="Default">
                  <ParamInput label={`Default of ${name}`} type={param.type} {...bind("default")} />
                </Field>
              </div>
              <TextInput
                label={`Description of ${name}`}
                placeholder="Description"
                {...bind("description")}
              />
            </>
          );
        }}
      </Entries>
    </NamesContext>
  );
}
