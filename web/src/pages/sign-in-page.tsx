/** Trade a token for the browser's session. It covers the app, so unsaved work outlives a lapsed session. */

import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { api } from "@/api/client";
import { checkSession, isSignedIn, useSession } from "@/api/session";
import { Button } from "@/components/ui/button";
import { Notice } from "@/components/ui/feedback";
import { TextField } from "@/components/ui/form";
import { useUnsaved } from "@/lib/unsaved-work";

export function SignInPage({ onSwitch }: { onSwitch: () => void }) {
  const { owner, browser } = useSession();
  const work = useUnsaved((unsaved) => unsaved.work);
  const [token, setToken] = useState("");
  const signIn = useMutation({
    mutationFn: () => api("post", "/session", { body: { token: token.trim() } }),
    meta: { showsError: true },
    async onSuccess() {
      await checkSession();
      if (!isSignedIn(useSession.getState())) onSwitch();
    },
  });
  return (
    <main className="sign-in">
      <form
        className="card stack"
        onSubmit={(event) => {
          event.preventDefault();
          signIn.mutate();
        }}
      >
        <img src="logo.svg" alt="" width={40} height={40} />
        <h1>Sign in to dagy</h1>
        <p className="muted">
          Open the link that <code>dagy serve</code> printed, or paste a token from{" "}
          <code>dagy token create</code>.
        </p>
        {work && (
          <Notice tone="warning">
            This tab holds unsaved work. To keep it, sign in to {owner?.org} again as an editor. Signing in as
            anybody else discards it.
          </Notice>
        )}
        <TextField
          label="Token"
          type="password"
          required
          value={token}
          onChange={setToken}
          error={signIn.error?.message}
        />
        <Button type="submit" variant="primary" busy={signIn.isPending}>
          Sign in
        </Button>
        {work && browser && (
          <Button onClick={onSwitch}>
            Discard it, and go on as {browser.role} of {browser.org}
          </Button>
        )}
      </form>
    </main>
  );
}
