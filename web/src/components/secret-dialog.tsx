/** Store a secret, new or in place of an old value. It can never be read back. */

import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { toast } from "sonner";
import { api } from "@/api/client";
import { queryClient, secretsQuery } from "@/api/queries";
import { Dialog } from "./ui/dialog";
import { Field, TextField } from "./ui/form";

interface SecretDialogProps {
  /** The secret whose value to replace. */
  existing?: string;
  suggested?: { name: string; value: string };
  onSaved?: (name: string) => void;
  onClose: () => void;
}

export function SecretDialog({ existing, suggested, onSaved, onClose }: SecretDialogProps) {
  const [name, setName] = useState(existing ?? suggested?.name ?? "");
  const [value, setValue] = useState(suggested?.value ?? "");
  // A line break around a key is never meant, and cannot be seen here. A certificate needs its own.
  const lines = value.trim().split("\n").length;
  const stored = lines > 1 ? value : value.replace(/^[\r\n]+|[\r\n]+$/g, "");
  const save = useMutation({
    mutationFn: () => api("put", "/secrets/{name}", { path: { name }, body: { value: stored } }),
    meta: { showsError: true },
    gcTime: 0,
    async onSuccess() {
      await queryClient.invalidateQueries(secretsQuery);
      toast.success(`Stored ${name}`);
      onSaved?.(name);
      onClose();
    },
  });
  const isTaken =
    !existing && queryClient.getQueryData(secretsQuery.queryKey)?.items.some((item) => item.name === name);
  const misspelt = !/^([A-Za-z_]\w*)?$/.test(name) ? "Use letters, digits and underscores." : undefined;
  return (
    <Dialog
      title={existing ? `Replace ${existing}` : "New secret"}
      description="It is stored encrypted, masked in logs and outputs, and never shown again."
      onClose={onClose}
      error={save.error}
      action={{ label: "Store secret", run: save.mutate, busy: save.isPending }}
    >
      {!existing && (
        <TextField
          label="Name"
          required
          value={name}
          onChange={setName}
          placeholder="OPENAI_API_KEY"
          error={isTaken && save.isIdle ? "There is a secret of this name already." : misspelt}
        />
      )}
      <Field label="Value" required help={lines > 1 ? `It has ${lines} lines.` : undefined}>
        <textarea
          className="masked"
          aria-label="Value"
          required
          spellCheck={false}
          autoComplete="off"
          value={value}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey) return;
            event.preventDefault();
            event.currentTarget.form?.requestSubmit();
          }}
          onChange={(event) => setValue(event.target.value)}
        />
      </Field>
    </Dialog>
  );
}
