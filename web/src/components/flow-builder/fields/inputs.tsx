/** Inputs for the values of a document. Each keeps what is typed while it is not yet a valid value. */

import { type ComponentRef, createContext, use, useRef, useState } from "react";
import { CodeEditor } from "@/components/ui/code-editor";
import { FieldError } from "@/components/ui/form";
import { formatJson, type Key, nonFinite, text } from "@/lib/json";
import { isExpression } from "../document/references";
import { type Range, readJson, readNumber, readText } from "./parsing";
import { useMistake } from "./use-mistake";
import { VariablePicker } from "./variable-picker";

/** What an expression may mention here. Where there is none, inputs take no expressions. */
export const NamesContext = createContext<(() => string[]) | undefined>(undefined);

export interface InputProps {
  label: string;
  value: unknown;
  onChange: (value: unknown) => void;
  placeholder?: string;
  /** Its keys in the open flow, if it is a field of one. */
  place?: Key[];
}

interface DraftProps extends InputProps {
  show: (value: unknown) => string;
  read: (typed: string) => unknown;
  shape?: "line" | "block";
  json?: boolean;
  /** The setting is not read as an expression. */
  literal?: boolean;
}

/** Set by a panel whose flow cannot be changed; a disabled fieldset does not reach an editor. */
export const ReadOnlyContext = createContext(false);

function DraftInput({
  label,
  value,
  onChange,
  placeholder,
  place,
  show,
  read,
  shape = "line",
  json,
  literal,
}: DraftProps) {
  const names = use(NamesContext);
  const readOnly = use(ReadOnlyContext);
  const editor = useRef<ComponentRef<typeof CodeEditor>>(null);
  const [mistake, setMistake] = useMistake(place);
  /** How the value was typed, which may not be how it is shown. */
  const [spelling, setSpelling] = useState<{ typed: string; of: string }>();
  const beforeTyping = useRef<{ value: unknown }>(null);
  const change = (typed: string) => {
    beforeTyping.current ??= { value };
    let next: unknown;
    try {
      next = read(typed);
    } catch (error) {
      // On the way to 15, a field that takes up to 10 held 1, which nobody meant.
      if (formatJson(value) !== formatJson(beforeTyping.current.value)) onChange(beforeTyping.current.value);
      setMistake({ label, typed, error: (error as Error).message });
      return;
    }
    setMistake(undefined);
    setSpelling({ typed, of: formatJson(next) });
    onChange(next);
  };
  const offered = literal ? undefined : names;
  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: it only notices that the editor inside is left
    <div
      className="draft-input"
      onBlur={() => {
        beforeTyping.current = null;
      }}
    >
      <CodeEditor
        ref={editor}
        label={label}
        value={mistake?.typed ?? (spelling?.of === formatJson(value) ? spelling.typed : show(value))}
        onChange={readOnly ? undefined : change}
        shape={shape}
        language={json ? "json" : "text"}
        placeholder={placeholder}
        invalid={mistake !== undefined}
        names={offered}
      />
      {offered && !readOnly && (
        <VariablePicker label={label} names={offered} onPick={(name) => editor.current?.insertName(name)} />
      )}
      <FieldError message={mistake?.error} />
    </div>
  );
}

export function TextInput({ multiline, ...input }: InputProps & { multiline?: boolean; literal?: boolean }) {
  return <DraftInput {...input} show={text} read={readText} shape={multiline ? "block" : "line"} />;
}

export function NumberInput({ whole, min, max, ...input }: InputProps & Range & { literal?: boolean }) {
  const templated = use(NamesContext) !== undefined && !input.literal;
  const read = (typed: string) =>
    templated && isExpression(typed) ? typed : readNumber(typed, { whole, min, max });
  return <DraftInput {...input} show={text} read={read} />;
}

function showJson(value: unknown): string {
  if (isExpression(value) && value.trim().startsWith("${{")) return value;
  const compact = nonFinite(value) ?? formatJson(value);
  return compact.length > 44 ? formatJson(value, 2) : compact;
}

export function JsonInput(input: InputProps) {
  return <DraftInput {...input} show={showJson} read={readJson} shape="block" json />;
}

/** An expression, or a JSON value such as `true` or `[1, 2]`. Bare text here is nearly always a slip. */
export function ExpressionInput(input: InputProps) {
  const read = (typed: string) => {
    try {
      return isExpression(typed) ? typed : readJson(typed);
    } catch {
      throw new Error("Write an expression, as ${{ ... }}.");
    }
  };
  return (
    <DraftInput {...input} show={(value) => (isExpression(value) ? value : showJson(value))} read={read} />
  );
}

/** A value of any type. The user says whether it is text, so `007` is never taken for a number. */
export function AnyInput({ keep, ...input }: InputProps & { keep?: boolean }) {
  const { label, value, onChange } = input;
  const [prefersJson, setPrefersJson] = useState(false);
  const isJson = prefersJson || (value !== undefined && value !== null && typeof value !== "string");
  const toggle = () => {
    setPrefersJson(!isJson);
    if (value === undefined || value === null || isExpression(value)) return;
    try {
      onChange(isJson ? text(value) : readJson(text(value)));
    } catch {
      // Text that is not JSON stays text, and is shown in quotes.
    }
  };
  // Where the entry must stay while its field is empty, null holds its place.
  const shown = keep
    ? {
        ...input,
        value: value ?? undefined,
        placeholder: "null",
        onChange: (next: unknown) => onChange(next ?? null),
      }
    : input;
  return (
    <div className="any-input">
      {isJson ? <JsonInput {...shown} /> : <TextInput {...shown} />}
      <button
        type="button"
        aria-label={`${label}: read as ${isJson ? "JSON" : "text"}`}
        title="Switch between text and JSON"
        onClick={toggle}
      >
        {isJson ? "JSON" : "Text"}
      </button>
    </div>
  );
}
