/** Try the selected node, or run what comes before it, without leaving the canvas. */

import { useMutation } from "@tanstack/react-query";
import { ArrowDownToLine, FlaskConical, SlidersHorizontal } from "lucide-react";
import { useState } from "react";
import { toast } from "sonner";
import { api } from "@/api/client";
import { useOutage } from "@/api/session";
import { ParamFields } from "@/components/run-console/run-dialog";
import { Button, IconButton } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";
import type { Mapping } from "@/lib/json";
import { type Flow, useFile } from "../file/flow-file";
import { useLastRun } from "../file/use-last-run";

interface TryingProps {
  node: string;
  /** Gives the flow once its file is what the page shows. */
  settle: () => Promise<Flow | undefined>;
  onStarted: () => void;
  onRefused: () => void;
}

export function Trying({ node, settle, onStarted, onRefused }: TryingProps) {
  const { flow, look, unsaved } = useFile((state) => state);
  const previous = useLastRun()?.params;
  const outage = useOutage();
  const [asking, setAsking] = useState<{ including: boolean }>();
  const [params, setParams] = useState<Mapping>({});
  const trial = useMutation({
    async mutationFn(including: boolean) {
      const saved = await settle();
      if (!saved) return;
      const lacksOne = Object.entries(saved.params).some(
        ([name, { required }]) => required && !Object.hasOwn(previous ?? {}, name),
      );
      if (lacksOne && !asking) return setAsking({ including });
      await api("post", "/flows/{name}/trials", {
        path: { name: saved.name },
        body: { node, including, params },
      });
      await look();
      setAsking(undefined);
      setParams({});
      onStarted();
    },
    meta: { showsError: true },
    onError(error) {
      if (asking) return;
      toast.error("Not started", { id: "trial", description: error.message });
      onRefused();
    },
  });
  const button = (including: boolean, hint: string) => ({
    small: true,
    hint: `${unsaved ? "Saves the flow. " : ""}${hint}`,
    disabledBecause: outage,
    busy: trial.isPending && trial.variables === including,
    onClick: () => trial.mutate(including),
  });
  return (
    <footer className="panel-foot">
      <Button
        icon={FlaskConical}
        {...button(true, "Runs this node for real. What comes before it is reused if it can be.")}
      >
        Try this node
      </Button>
      <Button icon={ArrowDownToLine} {...button(false, "Runs what this node needs, and stops short of it.")}>
        Run up to it
      </Button>
      {Object.keys(flow.params).length > 0 && (
        <IconButton
          small
          icon={SlidersHorizontal}
          label="Try with other parameters"
          onClick={() => setAsking({ including: true })}
        />
      )}
      {asking && (
        <Dialog
          title={`${asking.including ? "Try" : "Run up to"} ${node}`}
          description="A parameter that is left empty is as in the last run, or else its default."
          onClose={() => setAsking(undefined)}
          error={trial.error}
          action={{
            label: "Start",
            icon: FlaskConical,
            busy: trial.isPending,
            run: () => trial.mutate(asking.including),
          }}
        >
          <ParamFields params={flow.params} previous={previous} values={params} onChange={setParams} />
        </Dialog>
      )}
    </footer>
  );
}
