/** The bar below the canvas: how the flow stands, and its problems. A click on one goes to its node. */

import { ChevronUp, CircleAlert, CircleCheck, LoaderCircle, TriangleAlert } from "lucide-react";
import { hasStatus } from "@/api/client";
import { Button } from "@/components/ui/button";
import { Prose } from "@/components/ui/prose";
import { plural } from "@/lib/format";
import type { Problem } from "../document/types";
import { useEditor } from "../editor/editor-store";
import { useFile } from "../file/flow-file";
import { Remedy } from "./remedy";

export function ProblemText({ problem: { cause, fix } }: { problem: Problem }) {
  return (
    <span className="problem-text">
      <Prose>{cause.charAt(0).toUpperCase() + cause.slice(1).replace(/\.$/, "")}</Prose>.{" "}
      <span className="muted">
        <Prose>{fix}</Prose>
      </span>
    </span>
  );
}

interface ValidationPanelProps {
  problems: Problem[];
  checking: boolean;
  /** Why the server's part of the check is missing. */
  failure: Error | null;
  open: boolean;
  onToggle: () => void;
  onPick: (problem: Problem) => void;
  onText: () => void;
}

export function ValidationPanel({
  problems,
  checking,
  failure,
  open,
  onToggle,
  onPick,
  onText,
}: ValidationPanelProps) {
  const size = useEditor((state) => state.graph.nodes.size);
  const readOnly = useEditor((state) => state.readOnly);
  const isText = useFile((state) => state.typed !== null);
  const errors = problems.filter((problem) => problem.severity === "error").length;
  const warnings = problems.length - errors;
  return (
    <section className="validation" aria-label="Validation" aria-busy={checking}>
      {open && problems.length > 0 && (
        <ul>
          {problems.map((problem, index) => (
            <li key={index}>
              <button type="button" onClick={() => onPick(problem)}>
                {problem.severity === "error" ? (
                  <CircleAlert className="error" />
                ) : (
                  <TriangleAlert className="warning" />
                )}
                <code>{isText && problem.line ? `line ${problem.line}` : (problem.node ?? "flow")}</code>
                <ProblemText problem={problem} />
              </button>
              <Remedy problem={problem} />
            </li>
          ))}
        </ul>
      )}
      <div className="validation-bar">
        {problems.length === 0 ? (
          <span className="row">
            {failure ? <TriangleAlert className="warning" /> : <CircleCheck className="success" />}
            {failure ? "Checked in part" : "No problems"}
          </span>
        ) : (
          <button type="button" className="row" aria-expanded={open} onClick={onToggle}>
            {errors > 0 && <CircleAlert className="error" />}
            {errors > 0 && <span>{plural(errors, "error")}</span>}
            {warnings > 0 && <TriangleAlert className="warning" />}
            {warnings > 0 && <span>{plural(warnings, "warning")}</span>}
            <ChevronUp className="chevron" />
          </button>
        )}
        {open && errors > 0 && !isText && !readOnly && (
          <Button small variant="quiet" onClick={onText}>
            Mend it as text
          </Button>
        )}
        {checking && <LoaderCircle className="spin muted" />}
        <span className="muted push">
          {failure
            ? hasStatus(failure, 0)
              ? "The rest is checked when the server is back."
              : failure.message
            : !isText && plural(size, "node")}
        </span>
      </div>
    </section>
  );
}
