/** An editable list of named entries: parameters, outputs, a loop's state, further inputs. */

import { Plus, X } from "lucide-react";
import type { ReactNode } from "react";
import { Button, IconButton } from "@/components/ui/button";
import { freeName, type Key, type Mapping, mapping, renameKey } from "@/lib/json";
import { isName } from "../document/references";
import { AnyInput, type InputProps } from "./inputs";
import { NameInput } from "./name-input";

/** One key of a mapping, for an input of its own. */
export function member({ value, onChange, place }: Omit<InputProps, "label">, key: string) {
  return {
    value: mapping(value)[key],
    place: place && [...place, key],
    onChange(next: unknown) {
      const { [key]: _, ...rest } = mapping(value);
      onChange(next === undefined ? rest : { ...mapping(value), [key]: next });
    },
  };
}

interface EntriesProps {
  /** What one entry is called, and the stem of a new one's name. */
  noun: string;
  value: unknown;
  onChange: (entries: Mapping | undefined) => void;
  place?: Key[];
  /** For names that others refer to. */
  onRename?: (from: string, to: string) => void;
  /** A name may be any text, as a column's or a header's may. */
  anyName?: boolean;
  /** No entry can be added. */
  closed?: boolean;
  /** Names that are edited elsewhere. */
  except?: string[];
  initial?: unknown;
  children?: (input: InputProps, name: string) => ReactNode;
}

export function Entries({
  noun,
  value,
  onChange,
  place,
  onRename,
  anyName,
  closed,
  except = [],
  initial = null,
  children,
}: EntriesProps) {
  const entries = mapping(value);
  const isTaken = (name: string) => Object.hasOwn(entries, name) || except.includes(name);
  const check = (name: string) => {
    if (Object.hasOwn(entries, name)) return "This name is in use.";
    if (anyName) return name ? undefined : "Enter a name.";
    return isName(name) ? undefined : "Use letters, digits and underscores.";
  };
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
          place: place && [...place, name],
          onChange: (next: unknown) => onChange({ ...entries, [name]: next }),
        };
        return (
          !except.includes(name) && (
            <div className="entry" key={index}>
              <div className="entry-head">
                <NameInput
                  label={`Name of ${noun} ${name}`}
                  value={name}
                  of={input.place}
                  check={check}
                  onChange={(next) =>
                    onRename ? onRename(name, next) : onChange(renameKey(entries, name, next))
                  }
                />
                <IconButton small icon={X} label={`Remove ${name}`} onClick={() => drop(name)} />
              </div>
              {children ? children(input, name) : <AnyInput {...input} keep />}
            </div>
          )
        );
      })}
      {!closed && (
        <Button
          small
          icon={Plus}
          onClick={() => onChange({ ...entries, [freeName(noun, isTaken)]: initial })}
        >
          Add {noun}
        </Button>
      )}
    </>
  );
}
