/** Choose a variable from a list that shows what each held in the last run, and insert it. */

import { Variable } from "lucide-react";
import { Popover } from "radix-ui";
import { useState } from "react";
import { SearchInput } from "@/components/ui/form";
import { moveFocus } from "@/lib/focus";
import { useVariables } from "./use-variables";

interface VariablePickerProps {
  label: string;
  names: () => string[];
  onPick: (name: string) => void;
}

function Choices({ names, onPick }: Omit<VariablePickerProps, "label">) {
  const [query, setQuery] = useState("");
  const found = useVariables(names(), query);
  return (
    <>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          event.stopPropagation();
          if (found[0]) onPick(found[0].name);
        }}
      >
        <SearchInput label="Find a variable" value={query} onChange={setQuery} />
      </form>
      <div className="library-list">
        {found.map(({ name, preview }) => (
          <button key={name} type="button" className="library-entry" onClick={() => onPick(name)}>
            <code>{name}</code>
            <small className="push">{preview}</small>
          </button>
        ))}
        {found.length === 0 && <p className="help">No variable here matches “{query}”.</p>}
      </div>
    </>
  );
}

export function VariablePicker({ label, names, onPick }: VariablePickerProps) {
  const [isOpen, setOpen] = useState(false);
  const [picked, setPicked] = useState<string>();
  return (
    <Popover.Root open={isOpen} onOpenChange={setOpen}>
      <Popover.Trigger
        className="button quiet icon small picker"
        aria-label={`Insert a variable into ${label}`}
        title="Insert a variable"
      >
        <Variable />
      </Popover.Trigger>
      <Popover.Portal>
        <Popover.Content
          className="quick-add variables"
          aria-label="Variables"
          align="end"
          collisionPadding={8}
          onKeyDown={moveFocus}
          onCloseAutoFocus={(event) => {
            if (picked === undefined) return;
            event.preventDefault(); // The focus goes to the field.
            setPicked(undefined);
            onPick(picked);
          }}
        >
          <Choices
            names={names}
            onPick={(name) => {
              setPicked(name);
              setOpen(false);
            }}
          />
        </Popover.Content>
      </Popover.Portal>
    </Popover.Root>
  );
}
