/** The page of one flow: the designer or, for a file that cannot be read, its text and what is wrong with it. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { ChevronRight, Save } from "lucide-react";
import { useEffect, useState } from "react";
import { Link, useNavigate, useParams, useSearchParams } from "react-router";
import { api, type Schemas } from "@/api/client";
import { flowQuery } from "@/api/queries";
import { useRole } from "@/api/session";
import { FlowBuilder } from "@/components/flow-builder/flow-builder";
import { useCatalogue } from "@/components/flow-builder/library/node-registry-client";
import { Button } from "@/components/ui/button";
import { CodeEditor } from "@/components/ui/code-editor";
import { ErrorNotice, Loaded, Loading, Notice } from "@/components/ui/feedback";
import { flowPage } from "@/lib/routes";

function BrokenFlow({ flow, onMended }: { flow: Schemas["FlowDetails"]; onMended: () => void }) {
  const [text, setText] = useState(flow.text);
  const [etag] = useState(flow.etag);
  const editable = useRole("editor") && !flow.read_only;
  const navigate = useNavigate();
  const save = useMutation({
    mutationFn: () =>
      api("put", "/flows/{name}", { path: { name: flow.name }, yaml: text, headers: { "If-Match": etag } }),
    meta: { showsError: true },
    onSuccess: ({ name }) => (name === flow.name ? onMended() : navigate(flowPage(name), { replace: true })),
  });
  return (
    <div className="builder">
      <header className="toolbar">
        <nav className="crumbs" aria-label="Breadcrumb">
          <Link to="/flows">Flows</Link>
          <ChevronRight />
          <h1>{flow.name}</h1>
          <span className="file">{flow.file}</span>
        </nav>
        {editable && (
          <Button variant="primary" icon={Save} busy={save.isPending} onClick={() => save.mutate()}>
            Save
          </Button>
        )}
      </header>
      {save.error ? (
        <ErrorNotice error={save.error} />
      ) : (
        <Notice tone="error">
          <strong>This file cannot be drawn until it is mended.</strong>
          <ul>
            {flow.problems.map((problem, index) => (
              <li key={index}>{problem.message}</li>
            ))}
          </ul>
        </Notice>
      )}
      <CodeEditor
        label="Flow text"
        shape="full"
        language={flow.source === "flowgram" ? "json" : flow.source}
        value={text}
        onChange={editable ? setText : undefined}
      />
    </div>
  );
}

export function FlowPage() {
  const { name = "" } = useParams();
  const [search] = useSearchParams();
  const flow = useQuery(flowQuery(name));
  const { settled } = useCatalogue();
  const [openings, setOpenings] = useState(0);
  // The query refetches for a tab that was hidden, but not for a window that stood beside a text editor.
  const { refetch } = flow;
  useEffect(() => {
    const look = () => void refetch();
    addEventListener("focus", look);
    return () => removeEventListener("focus", look);
  }, [refetch]);
  const reload = async () => {
    await flow.refetch();
    setOpenings((count) => count + 1);
  };
  if (!settled) return <Loading />;
  return (
    <Loaded query={flow}>
      {(details) => (
        <Opened key={`${name} ${openings}`} details={details} focus={search.get("node")} onReload={reload} />
      )}
    </Loaded>
  );
}

function Opened({
  details,
  focus,
  onReload,
}: {
  details: Schemas["FlowDetails"];
  focus: string | null;
  onReload: () => void;
}) {
  // Decided once: a file that breaks while it is open must not take unsaved work off the screen.
  const [drawable] = useState(details.document !== null);
  if (!drawable) return <BrokenFlow flow={details} onMended={onReload} />;
  return <FlowBuilder opened={details} focus={focus} onReload={onReload} />;
}
