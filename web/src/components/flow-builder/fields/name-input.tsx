/** A name takes effect on Enter or on leaving the field, since every step of typing it would be a rename. */

import { useEffect, useState } from "react";
import { FieldError } from "@/components/ui/form";
import type { Key } from "@/lib/json";
import { useMistake } from "./use-mistake";

interface NameInputProps {
  label: string;
  value: string;
  /** The keys of what it names. */
  of: Key[] | undefined;
  check: (name: string) => string | undefined;
  onChange: (name: string) => void;
}

export function NameInput({ label, value, of, check, onChange }: NameInputProps) {
  const [mistake, setMistake] = useMistake(of && [...of, label]);
  const owner = `${of} ${value}`;
  const [draft, setDraft] = useState<{ typed: string; owner: string }>();
  const typed = mistake?.typed ?? (draft?.owner === owner ? draft.typed : value);
  const type = (name: string) => {
    const error = name.trim() === value ? undefined : check(name.trim());
    setDraft(error ? undefined : { typed: name, owner });
    setMistake(error ? { label, typed: name, error } : undefined);
  };
  const commit = () => {
    if (!mistake && typed.trim() !== value) onChange(typed.trim());
    setDraft(undefined);
  };
  // The document does not know of a name that is still being typed.
  useEffect(() => {
    if (typed === value) return;
    const ask = (event: BeforeUnloadEvent) => event.preventDefault();
    addEventListener("beforeunload", ask);
    return () => removeEventListener("beforeunload", ask);
  }, [typed, value]);
  return (
    <div className="name-input">
      <input
        aria-label={label}
        aria-invalid={mistake !== undefined}
        value={typed}
        spellCheck={false}
        onChange={(event) => type(event.target.value)}
        onBlur={commit}
        onKeyDown={({ key, ctrlKey, metaKey }) => {
          if (key === "Enter" || (key === "s" && (ctrlKey || metaKey))) commit();
          if (key === "Escape") type(value);
        }}
      />
      <FieldError message={mistake?.error} />
    </div>
  );
}
