/** The app's routes, and its start. */

import "@fontsource-variable/inter/wght.css";
import "@fontsource-variable/jetbrains-mono/wght.css";
import "@xyflow/react/base.css";
import "./styles/theme.css";
import "./styles/controls.css";
import "./styles/overlays.css";
import "./styles/editor.css";
import "./styles/pages.css";
import "./styles/workspace.css";
import "./styles/canvas.css";
import "./styles/console.css";
import "./styles/narrow.css";

import { QueryClientProvider } from "@tanstack/react-query";
import { Bug, Compass } from "lucide-react";
import { Tooltip } from "radix-ui";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { createHashRouter, Link, Navigate, RouterProvider, useRouteError } from "react-router";
import { Toaster } from "sonner";
import { queryClient } from "./api/queries";
import { watchSession } from "./api/session";
import { Button } from "./components/ui/button";
import { Empty } from "./components/ui/feedback";
import { useTheme } from "./lib/theme";
import { ApprovalsPage } from "./pages/approvals-page";
import { FlowPage } from "./pages/flow-page";
import { FlowsPage } from "./pages/flows-page";
import { RunPage } from "./pages/run-page";
import { RunsPage } from "./pages/runs-page";
import { SchedulesPage } from "./pages/schedules-page";
import { SecretsPage } from "./pages/secrets-page";
import { SharedPage } from "./pages/shared-page";
import { Shell } from "./shell";

function Crashed() {
  return (
    <Empty
      icon={Bug}
      title="This page stopped working"
      actions={<Button onClick={() => location.reload()}>Reload</Button>}
    >
      {String(useRouteError())}
    </Empty>
  );
}

const notFound = (
  <Empty
    icon={Compass}
    title="There is no such page"
    actions={
      <Link className="button plain" to="/flows">
        Go to the flows
      </Link>
    }
  >
    Check the address.
  </Empty>
);

const pages = [
  { index: true, element: <Navigate to="/flows" replace /> },
  { path: "flows", Component: FlowsPage },
  { path: "flows/:name", Component: FlowPage },
  { path: "runs", Component: RunsPage },
  { path: "runs/:runId", Component: RunPage },
  { path: "approvals", Component: ApprovalsPage },
  { path: "shared", Component: SharedPage },
  { path: "schedules", Component: SchedulesPage },
  { path: "secrets", Component: SecretsPage },
  { path: "*", element: notFound },
];
// An address typed by hand gets no place in the router's history, and so would pass the question about
// unsaved work. It is always the entry after the router's last.
let place = 0;
addEventListener("popstate", () => history.state ?? history.replaceState({ idx: place + 1 }, ""));
const router = createHashRouter([
  { Component: Shell, children: [{ ErrorBoundary: Crashed, children: pages }] },
]);
const notePlace = () => {
  place = history.state?.idx ?? place;
};
notePlace();
router.subscribe(notePlace);

function App() {
  return (
    <QueryClientProvider client={queryClient}>
      <Tooltip.Provider delayDuration={450} disableHoverableContent>
        <RouterProvider router={router} />
      </Tooltip.Provider>
      <Toaster theme={useTheme()} position="bottom-center" offset={48} />
    </QueryClientProvider>
  );
}

void watchSession();
createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
