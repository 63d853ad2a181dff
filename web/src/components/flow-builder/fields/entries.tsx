/** An editable list of named entries: parameters, outputs, a loop's state, further inputs. */

import { Plus, X } from "lucide-react";
import type { ReactNode } from "react";
import { Button, IconButton } from "@/components/ui/button";
import { NameInput } from "@/components/ui/form";
import { freeName, type Mapping, mapping, renameKey } from "@/lib/json";
import { isName } from "../document/references";
import { AnyInput, type InputProps } from "./inputs";

interface EntriesProps {
  /** What one entry is called, and the stem of a new one's name. */
  noun: string;
  value: unknown;
  onChange: (entries: Mapping | undefined) => void;
  /** Names that are edited elsewhere. */
  except?: string[];
  initial?: unknown;
  children?: (input: InputProps, name: string) => ReactNode;
}

export function Entries({ noun, value, onChange, except = [], initial = null, children }: EntriesProps) {
  const entries = mapping(value);
  const isTaken = (name: string) => Object.hasOwn(entries, name) || except.includes(name);
  const check = (name: string) =>
    !isName(name)
      ? "Use letters, digits and underscores."
      : isTaken(name)
        ? "This name is in use."
        : undefined;
  const drop = (name: string) => {
    const { [name]: _, ...rest } = entries;
    onChange(Object.keys(rest).length > 0 ? rest : undefined);
  };
  return (
    <>
      {Object.entries(entries).map(([name, entry], index) => {
        const input = {
          label: name,
          value: entry,
          onChange: (next: unknown) => onChange({ ...entries, [name]: next }),
        };
        return (
          !except.includes(name) && (
            <div className="entry" key={index}>
              <div className="entry-head">
                <NameInput
                  label={`Name of ${noun} ${name}`}
                  value={name}
                  check={check}
                  onChange={(next) => onChange(renameKey(entries, name, next))}
                />
                <IconButton small icon={X} label={`Remove ${name}`} onClick={() => drop(name)} />
              </div>
              {children ? children(input, name) : <AnyInput {...input} keep />}
            </div>
          )
        );
      })}
      <Button small icon={Plus} onClick={() => onChange({ ...entries, [freeName(noun, isTaken)]: initial })}>
        Add {noun}
      </Button>
    </>
  );
}
