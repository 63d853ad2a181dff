/** An editable list of values in order. */

import { ArrowUp, Plus, X } from "lucide-react";
import type { ReactNode } from "react";
import { Button, IconButton } from "@/components/ui/button";
import { list } from "@/lib/json";
import type { InputProps } from "./inputs";

interface ItemsProps extends InputProps {
  noun: string;
  initial: unknown;
  children: (input: InputProps) => ReactNode;
}

export function Items({ noun, label, value, onChange, place, initial, children }: ItemsProps) {
  const items = list(value);
  return (
    <>
      {items.map((item, index) => {
        const name = `${noun} ${index + 1} of ${label}`;
        const rest = items.toSpliced(index, 1);
        return (
          <div className="beside" key={index}>
            {children({
              label: name,
              value: item,
              place: place && [...place, index],
              onChange: (next) => onChange(items.with(index, next)),
            })}
            {index > 0 && (
              <IconButton
                small
                icon={ArrowUp}
                label={`Move ${name} up`}
                onClick={() => onChange(rest.toSpliced(index - 1, 0, item))}
              />
            )}
            <IconButton
              small
              icon={X}
              label={`Remove ${name}`}
              onClick={() => onChange(rest.length > 0 ? rest : undefined)}
            />
          </div>
        );
      })}
      <Button
        small
        icon={Plus}
        aria-label={`Add ${noun} to ${label}`}
        onClick={() => onChange([...items, initial])}
      >
        Add {noun}
      </Button>
    </>
  );
}
