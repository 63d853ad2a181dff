/** The keys of a node or of the flow that no other field shows, so that each can be changed, renamed or removed. */

import { Section } from "@/components/ui/form";
import { mapping } from "@/lib/json";
import type { GraphNode } from "../document/types";
import { Entries } from "../fields/entries";
import { useSettings } from "./use-settings";

export function OtherKeys({
  node,
  drawn,
  disabled,
}: {
  node?: GraphNode;
  drawn: string[];
  disabled: boolean;
}) {
  const bind = useSettings(node);
  const all = mapping(bind().value);
  const others = Object.keys(all).filter((key) => !drawn.includes(key));
  const change = (next = {}) => {
    const key = others.find((name) => mapping(next)[name] !== all[name]);
    if (key !== undefined) bind(key).onChange(mapping(next)[key]);
  };
  if (others.length === 0) return null;
  return (
    <Section title="Other keys" disabled={disabled}>
      <Entries noun="key" closed except={drawn} {...bind()} onChange={change} />
    </Section>
  );
}
