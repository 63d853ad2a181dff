/** What surrounds every page: the session and the navigation. */

import { useMutation, useQuery } from "@tanstack/react-query";
import {
  CalendarClock,
  CloudOff,
  Gauge,
  History,
  Inbox,
  KeyRound,
  LogOut,
  type LucideIcon,
  Moon,
  Sun,
  Workflow,
} from "lucide-react";
import { useEffect } from "react";
import { Link, Outlet, useLocation } from "react-router";
import { api } from "@/api/client";
import { approvalsQuery } from "@/api/queries";
import { type Identity, isSignedIn, useSession } from "@/api/session";
import { LeavingDialog } from "@/components/leaving-dialog";
import { Hint, IconButton } from "@/components/ui/button";
import { Loading, Notice } from "@/components/ui/feedback";
import { formatClock } from "@/lib/format";
import { toggleTheme, useTheme } from "@/lib/theme";
import { leave, startAfresh, useUnsaved } from "@/lib/unsaved-work";
import { SignInPage } from "@/pages/sign-in-page";

const PAGES: [string, string, LucideIcon][] = [
  ["/flows", "Flows", Workflow],
  ["/runs", "Runs", History],
  ["/approvals", "Approvals", Inbox],
  ["/schedules", "Schedules", CalendarClock],
  ["/shared", "Limits and state", Gauge],
  ["/secrets", "Secrets", KeyRound],
];

function Sidebar({ identity }: { identity: Identity }) {
  const { pathname } = useLocation();
  const dark = useTheme() === "dark";
  const signOut = useMutation({
    mutationFn: () => api("delete", "/session"),
    onSuccess: () => startAfresh(),
  });
  const waiting = useQuery({ ...approvalsQuery(1), refetchInterval: 5000 }).data?.total ?? 0;
  // A canvas needs the width.
  const narrow = /^\/\w+\/./.test(pathname);
  return (
    <nav className={narrow ? "sidebar narrow" : "sidebar"} aria-label="Main">
      <Link className="brand" to="/flows" aria-label="dagy">
        <img src="logo.svg" alt="" width={28} height={28} />
        <span>dagy</span>
      </Link>
      {PAGES.map(([to, label, Icon]) => {
        const link = (
          <Link
            key={to}
            className="nav-link"
            to={to}
            aria-label={label}
            aria-current={pathname.startsWith(to) ? "page" : undefined}
          >
            <Icon />
            <span>{label}</span>
            {to === "/approvals" && waiting > 0 && <b className="count">{waiting > 99 ? "99+" : waiting}</b>}
          </Link>
        );
        return narrow ? (
          <Hint key={to} text={label} side="right">
            {link}
          </Hint>
        ) : (
          link
        );
      })}
      <footer>
        <span className="who" title={`dagy ${identity.version}`}>
          {identity.name}
          <small>
            {identity.role} of {identity.org}
          </small>
        </span>
        <IconButton
          side="right"
          icon={dark ? Sun : Moon}
          label={dark ? "Light theme" : "Dark theme"}
          onClick={toggleTheme}
        />
        <IconButton side="right" icon={LogOut} label="Sign out" onClick={() => leave(signOut.mutate)} />
      </footer>
    </nav>
  );
}

/** The same organisation's user stays on the page. It is called before the shell has drawn the new session. */
function switchUser() {
  const { owner, browser } = useSession.getState();
  startAfresh(browser?.org === owner?.org ? undefined : "/flows");
}

export function Shell() {
  const session = useSession();
  const { owner, browser, outage } = session;
  const work = useUnsaved((unsaved) => unsaved.work);
  const signedIn = isSignedIn(session);
  const isSomebodyElse = browser && !signedIn;
  useEffect(() => {
    if (isSomebodyElse && !work) switchUser();
  });

  const notice = outage && (
    <Notice tone="error" icon={CloudOff}>
      {outage.reason}
      {owner && ` This page shows how things stood at ${formatClock(outage.since)}, and goes on by itself.`}
    </Notice>
  );
  if (browser === undefined) return notice ?? <Loading />;
  return (
    <>
      {!signedIn && <SignInPage onSwitch={switchUser} />}
      {owner && (
        <div className={outage ? "shell cut-off" : "shell"} hidden={!signedIn}>
          <Sidebar identity={owner} />
          <main>
            {notice}
            <Outlet />
          </main>
          <LeavingDialog />
        </div>
      )}
    </>
  );
}
