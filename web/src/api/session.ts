/** Whether the server is there, and who is signed in. One question, asked every few seconds, answers both. */

import { create } from "zustand";
import { api, hasStatus, type Schemas, setOrganisation } from "./client";

export type Identity = Schemas["Identity"];
type Role = Identity["role"];

const ROLES: Role[] = ["viewer", "runner", "editor", "admin"];
const ASK_EVERY_MILLISECONDS = 4000;
const PATIENCE_MILLISECONDS = 12_000;

interface Session {
  /** Whose data this tab holds. To hold somebody else's, it is loaded afresh. */
  owner?: Identity;
  /** Whom the browser's cookie stands for, which any tab can change; null if nobody. */
  browser?: Identity | null;
  /** Since when, and why, what the page shows may be out of date. */
  outage?: { since: number; reason: string };
}

export const useSession = create<Session>(() => ({}));

/** An editor and an admin see the same flows, so one may go on with the other's unsaved work. */
export function seesTheSame(one: Identity, other: Identity): boolean {
  const rank = ({ role }: Identity) => Math.min(ROLES.indexOf(role), ROLES.indexOf("editor"));
  return one.org === other.org && rank(one) === rank(other);
}

export function isSignedIn({ owner, browser }: Session): boolean {
  return Boolean(owner && browser && seesTheSame(owner, browser));
}

/** Whether the signed-in token has at least this role. */
export function useRole(role: Role): boolean {
  return useSession(({ owner }) => owner !== undefined && ROLES.indexOf(owner.role) >= ROLES.indexOf(role));
}

/** The `disabledBecause` of a control that needs the server. */
export function useOutage(): string | undefined {
  return useSession(({ outage }) => outage?.reason);
}

/** The `disabledBecause` of a control that needs the server and a role. */
export function useRefusal(role: Role): string | false {
  const [outage, isAllowed] = [useOutage(), useRole(role)];
  return isAllowed ? (outage ?? false) : `This takes the role ${role}. Ask an admin for such a token.`;
}

let lastAsked = 0;
let lastHeard = Date.now();

export async function checkSession(): Promise<void> {
  const asked = ++lastAsked;
  const answer = await api("get", "/session", { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) }).catch(
    (error: Error) => (hasStatus(error, 401) ? null : error),
  );
  if (asked !== lastAsked) return; // It may have been sent with an earlier cookie.
  const known = useSession.getState();
  if (answer instanceof Error) {
    if (!known.outage) useSession.setState({ outage: { since: lastHeard, reason: answer.message } });
    return;
  }
  lastHeard = Date.now();
  if (!known.outage && JSON.stringify(answer) === JSON.stringify(known.browser)) return;
  const owner = answer && (!known.owner || seesTheSame(known.owner, answer)) ? answer : known.owner;
  setOrganisation(owner?.org);
  useSession.setState({ owner, browser: answer, outage: undefined });
}

export async function watchSession(): Promise<never> {
  addEventListener("focus", checkSession);
  document.addEventListener("visibilitychange", checkSession);
  for (await checkSession(); ; ) {
    await new Promise((resolve) => setTimeout(resolve, ASK_EVERY_MILLISECONDS));
    if (!document.hidden) await checkSession();
  }
}
