/** The named values of a run or a node, each with a larger view and a download. */

import { useMutation, useQuery } from "@tanstack/react-query";
import { Download, Hourglass, Maximize2 } from "lucide-react";
import { useState } from "react";
import { api, apiFile, apiUrl } from "@/api/client";
import { Hint, IconButton } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import { Loaded } from "@/components/ui/feedback";
import { Field } from "@/components/ui/form";
import { Menu } from "@/components/ui/menu";
import { asTable, ValueView } from "@/components/ui/value-view";
import { download } from "@/lib/download";
import type { Mapping } from "@/lib/json";

const LARGE_VIEW_ROWS = 200;
const LARGE_VIEW_COLUMNS = 1000;
const TABLE_FORMATS = {
  xlsx: "Excel workbook",
  parquet: "Parquet",
  json: "JSON",
  csv: "CSV, with ' put before text that starts with = + - or @",
};

/** With no `path`, the value is an output of the run. */
interface Source {
  runId: string;
  path?: string;
  side?: "input" | "output";
}

function LargeView({
  source: { runId, ...place },
  port,
  onClose,
}: {
  source: Source;
  port: string;
  onClose: () => void;
}) {
  const query = { ...place, port, rows: LARGE_VIEW_ROWS, columns: LARGE_VIEW_COLUMNS };
  const larger = useQuery({
    queryKey: ["run", runId, "preview", query],
    queryFn: () => api("get", "/runs/{run_id}/preview", { path: { run_id: runId }, query }),
  });
  return (
    <Dialog
      wide
      title={place.path ? `${place.path}.${port}` : port}
      description="A long value is cut here. A download holds all of it."
      onClose={onClose}
    >
      <Loaded query={larger}>{({ preview }) => <ValueView value={preview} />}</Loaded>
    </Dialog>
  );
}

function Tools({ source, port, isTable }: { source: Source; port: string; isTable: boolean }) {
  const [enlarged, setEnlarged] = useState(false);
  const { runId, ...place } = source;
  const address = (format?: string) => ({ path: { run_id: runId }, query: { ...place, port, format } });
  const save = useMutation({
    mutationFn: (format: string) => apiFile("/runs/{run_id}/download", address(format)),
    onSuccess: (file, format) => download([place.path, port, format].filter(Boolean).join("."), file),
  });
  const label = `Download ${port}`;
  const formats = () =>
    Object.entries(TABLE_FORMATS).map(([format, label]) => ({ label, run: () => save.mutate(format) }));
  return (
    <>
      <IconButton small icon={Maximize2} label={`Enlarge ${port}`} onClick={() => setEnlarged(true)} />
      {isTable ? (
        <Menu small icon={save.isPending ? Hourglass : Download} label={label} items={formats} />
      ) : (
        <Hint text={label}>
          <a
            className="button quiet icon small"
            aria-label={label}
            href={apiUrl("/runs/{run_id}/download", address())}
            download
          >
            <Download />
          </a>
        </Hint>
      )}
      {enlarged && <LargeView source={source} port={port} onClose={() => setEnlarged(false)} />}
    </>
  );
}

export function Values({ values, source, none }: { values: Mapping; source: Source; none: string }) {
  const entries = Object.entries(values);
  if (entries.length === 0) return <p className="help">{none}</p>;
  return entries.map(([port, value]) => (
    <Field
      key={port}
      label={port}
      tools={<Tools source={source} port={port} isTable={Boolean(asTable(value))} />}
    >
      <ValueView value={value} />
    </Field>
  ));
}
