/** Labels, sections and the plain controls of a form. */

import { ChevronRight, Copy, Search } from "lucide-react";
import { type ReactNode, useState } from "react";
import { toast } from "sonner";
import { IconButton } from "./button";
import { Prose } from "./prose";

interface FieldProps {
  label: string;
  required?: boolean;
  help?: string;
  /** Beside the label. */
  tools?: ReactNode;
  children: ReactNode;
}

/** The control inside names itself with `aria-label`, since an editor cannot be a label's target. */
export function Field({ label, required, help, tools, children }: FieldProps) {
  return (
    <div className="field">
      <div className="field-head">
        <span className="field-label">
          {label}
          {required && <abbr title="Required">*</abbr>}
        </span>
        {tools}
      </div>
      {children}
      {help && (
        <p className="help">
          <Prose>{help}</Prose>
        </p>
      )}
    </div>
  );
}

export function FieldError({ message }: { message: string | undefined }) {
  if (!message) return null;
  return (
    <p className="field-error" role="alert">
      {message}
    </p>
  );
}

interface TextFieldProps extends Omit<FieldProps, "children"> {
  value: string;
  onChange: (value: string) => void;
  placeholder?: string;
  type?: string;
  error?: string;
}

export function TextField({ value, onChange, placeholder, type, error, ...field }: TextFieldProps) {
  return (
    <Field {...field}>
      <input
        type={type}
        aria-label={field.label}
        aria-invalid={error !== undefined}
        required={field.required}
        value={value}
        placeholder={placeholder}
        spellCheck={false}
        autoComplete="off"
        onChange={(event) => onChange(event.target.value)}
      />
      <FieldError message={error} />
    </Field>
  );
}

interface SelectProps {
  label: string;
  value: string;
  /** Values, or pairs of value and label. A current value that is not among them is added. */
  options: readonly (string | readonly [string, string])[];
  onChange: (value: string) => void;
}

export function Select({ label, value, options, onChange }: SelectProps) {
  const labels = new Map(options.map((option) => (typeof option === "string" ? [option, option] : option)));
  if (!labels.has(value)) labels.set(value, value);
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.target.value)}>
      {[...labels].map(([option, text]) => (
        <option key={option} value={option}>
          {text}
        </option>
      ))}
    </select>
  );
}

interface SwitchProps {
  label: string;
  checked: boolean;
  onChange: (checked: boolean) => void;
}

export function Switch({ label, checked, onChange }: SwitchProps) {
  return (
    <input
      type="checkbox"
      role="switch"
      aria-label={label}
      aria-checked={checked}
      checked={checked}
      onChange={(event) => onChange(event.target.checked)}
    />
  );
}

export function SwitchField({ help, ...control }: SwitchProps & { help?: string }) {
  return (
    <Field label={control.label} help={help} tools={<Switch {...control} />}>
      {null}
    </Field>
  );
}

export function SearchInput({ label, value, onChange }: Omit<SelectProps, "options">) {
  return (
    <div className="search">
      <Search />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        value={value}
        onChange={(event) => onChange(event.target.value)}
      />
    </div>
  );
}

interface SectionProps {
  title: string;
  /** Only at first: from then on it is the user's. */
  open?: boolean;
  disabled?: boolean;
  children: ReactNode;
}

export function Section({ title, open = true, disabled, children }: SectionProps) {
  const [isOpen, setOpen] = useState(open);
  return (
    <details className="section" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <ChevronRight />
        {title}
      </summary>
      <fieldset className="stack" disabled={disabled}>
        {children}
      </fieldset>
    </details>
  );
}

/** A lesser part of a form, shut until it is wanted. */
export function Folded({ title, open, children }: Omit<SectionProps, "disabled">) {
  const [isOpen, setOpen] = useState(open);
  return (
    <details className="folded" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{title}</summary>
      <div className="stack">{children}</div>
    </details>
  );
}

export function Facts({ facts }: { facts: Record<string, ReactNode> }) {
  return (
    <dl className="facts">
      {Object.entries(facts).map(
        ([name, value]) =>
          value && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export function CopyButton({ label, text }: { label: string; text: string }) {
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied");
    } catch {
      toast.error("The browser does not allow copying here. Select the text instead.");
    }
  };
  return <IconButton small icon={Copy} label={label} onClick={copy} />;
}
