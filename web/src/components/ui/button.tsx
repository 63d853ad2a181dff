/** Buttons, and the tooltip that names one which is only an icon. */

import { LoaderCircle, type LucideIcon } from "lucide-react";
import { Tooltip } from "radix-ui";
import { type ComponentProps, type ReactElement, useState } from "react";
import { Prose } from "./prose";

interface PressableProps
  extends Omit<ComponentProps<"button">, "disabled">,
    Pick<HintProps, "keys" | "side"> {
  hint?: string;
  /** Disables it, and says why. It can still be reached, so that the reason can be read. */
  disabledBecause?: string | false;
  busy?: boolean;
}

function Pressable({ hint, keys, side, disabledBecause, busy, onClick, ...rest }: PressableProps) {
  const isDisabled = Boolean(disabledBecause || busy);
  return (
    <Hint text={disabledBecause || hint} keys={disabledBecause ? undefined : keys} side={side}>
      <button
        type="button"
        aria-disabled={isDisabled || undefined}
        aria-description={disabledBecause || undefined}
        onClick={isDisabled ? (event) => event.preventDefault() : onClick}
        {...rest}
      />
    </Hint>
  );
}

interface ButtonProps extends PressableProps {
  icon?: LucideIcon;
  variant?: "plain" | "primary" | "quiet" | "danger";
  small?: boolean;
}

export function Button({ icon: Icon, variant = "plain", small, children, ...rest }: ButtonProps) {
  return (
    <Pressable className={`button ${variant}${small ? " small" : ""}`} {...rest}>
      {rest.busy ? <LoaderCircle className="spin" /> : Icon && <Icon />}
      {children}
    </Pressable>
  );
}

interface HintProps {
  text: string | undefined;
  keys?: string;
  side?: "top" | "right" | "bottom";
  children: ReactElement;
}

export function Hint({ text, keys, side = "bottom", children }: HintProps) {
  const [isOpen, setOpen] = useState(false);
  if (isOpen && !text) setOpen(false);
  return (
    <Tooltip.Root open={isOpen} onOpenChange={setOpen}>
      <Tooltip.Trigger asChild>{children}</Tooltip.Trigger>
      <Tooltip.Portal>
        <Tooltip.Content className="hint" side={side} sideOffset={6} collisionPadding={8}>
          <Prose>{text ?? ""}</Prose>
          {keys && <kbd>{keys}</kbd>}
        </Tooltip.Content>
      </Tooltip.Portal>
    </Tooltip.Root>
  );
}

interface IconButtonProps extends PressableProps {
  icon: LucideIcon;
  label: string;
  small?: boolean;
}

export function IconButton({ icon: Icon, label, small, ...rest }: IconButtonProps) {
  return (
    <Pressable
      className={`button quiet icon${small ? " small" : ""}`}
      aria-label={label}
      hint={label}
      {...rest}
    >
      <Icon />
    </Pressable>
  );
}

export const MODIFIER = /Mac|iP/.test(navigator.platform) ? "⌘" : "Ctrl";
