/** Modal dialogs. Each is a form, so Enter submits it, and it shows the error of its own request. */

import { X } from "lucide-react";
import { Dialog as Primitive } from "radix-ui";
import { type ComponentProps, type ReactNode, useRef, useState } from "react";
import { isSignedIn, useSession } from "@/api/session";
import { Button } from "./button";
import { ErrorNotice } from "./feedback";

interface DialogProps {
  title: string;
  description: ReactNode;
  onClose: () => void;
  /** The main button. Without one, the dialog only shows something. */
  action?: Pick<ComponentProps<typeof Button>, "icon" | "variant" | "busy" | "disabledBecause"> & {
    label: string;
    run: () => void;
  };
  moreActions?: ReactNode;
  error?: Error | null;
  wide?: boolean;
  children?: ReactNode;
}

const FIRST_FIELD = ".dialog-body :is(input, select, textarea, [contenteditable=true])";

export function Dialog({
  title,
  description,
  onClose,
  action,
  moreActions,
  error,
  wide,
  children,
}: DialogProps) {
  const form = useRef<HTMLFormElement>(null);
  const [opener] = useState(document.activeElement);
  // A dialog lies outside the page that the sign-in form covers.
  const signedIn = useSession(isSignedIn);
  const { label, run, ...button } = action ?? {};
  return (
    <Primitive.Root open={signedIn} onOpenChange={onClose}>
      <Primitive.Portal>
        <Primitive.Overlay className="dialog-overlay">
          <Primitive.Content
            className={`dialog${wide ? " wide" : ""}`}
            onOpenAutoFocus={(event) => {
              event.preventDefault();
              const find = (selector: string) => form.current?.querySelector<HTMLElement>(selector);
              (find(FIRST_FIELD) ?? find("footer .primary:enabled") ?? find("footer button"))?.focus();
            }}
            onCloseAutoFocus={() => opener instanceof HTMLElement && opener.focus()}
            onEscapeKeyDown={(event) => form.current?.querySelector(".cm-tooltip") && event.preventDefault()}
          >
            <form
              ref={form}
              onSubmit={(event) => {
                event.preventDefault();
                event.stopPropagation();
                const mistake = event.currentTarget.querySelector<HTMLElement>("[aria-invalid=true]");
                if (mistake) mistake.focus();
                else if (!action?.busy && !action?.disabledBecause) run?.();
              }}
            >
              <header>
                <Primitive.Title>{title}</Primitive.Title>
                <Primitive.Description>{description}</Primitive.Description>
                <Primitive.Close className="button quiet icon" aria-label="Dismiss">
                  <X />
                </Primitive.Close>
              </header>
              <div className="dialog-body">
                {children}
                {error && <ErrorNotice error={error} />}
              </div>
              <footer>
                <Button onClick={onClose}>{action ? "Cancel" : "Close"}</Button>
                {moreActions}
                {action && (
                  <Button type="submit" variant="primary" {...button}>
                    {label}
                  </Button>
                )}
              </footer>
            </form>
          </Primitive.Content>
        </Primitive.Overlay>
      </Primitive.Portal>
    </Primitive.Root>
  );
}
