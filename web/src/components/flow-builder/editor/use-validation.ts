/** An open flow's problems: the designer's own at once, the server's shortly after. It also learns the ports. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useEffect, useMemo } from "react";
import { api } from "@/api/client";
import { secretsQuery } from "@/api/queries";
import { useDebounced } from "@/lib/hooks";
import { formatJson } from "@/lib/json";
import { nodeAt } from "../document/graph";
import type { FlowDocument, Problem } from "../document/types";
import { mergeProblems, validateGraph } from "../document/validation";
import { fateOf, useFile } from "../file/flow-file";
import { useEditor } from "./editor-store";

const FATES = {
  deleted: { cause: "the file is gone", fix: "The flow cannot run until it is written again." },
  broken: { cause: "the file can no longer be read", fix: "Overwrite it, or reload it and mend it." },
};

/** Positions change nothing that the server checks. */
function meaningOf({ ui: _, ...rest }: FlowDocument): string {
  return formatJson(rest);
}

export function useValidation() {
  const { document, graph, mistakes, readOnly, learn } = useEditor((state) => state);
  const { flow, typed } = useFile((state) => state);
  const fate = useFile(fateOf);
  const secrets = useQuery({ ...secretsQuery, enabled: !readOnly }).data;
  const written = typed ?? document;
  const settled = useDebounced(written, 400);
  const isText = typeof settled === "string";
  const meaning = useMemo(() => (isText ? settled : meaningOf(settled)), [isText, settled]);
  const isStored = useMemo(
    () => readOnly || meaning === (isText ? flow.text : flow.document && meaningOf(flow.document)),
    [readOnly, meaning, isText, flow],
  );

  const check = useQuery({
    queryKey: ["validation", flow.name, flow.etag, secrets, meaning],
    queryFn: ({ signal }) =>
      api("post", "/flows/validate", {
        query: { flow: flow.name },
        signal,
        ...(isText ? { yaml: settled } : { body: settled }),
      }),
    enabled: !isStored,
    placeholderData: keepPreviousData,
    gcTime: 10_000,
  });
  const answer = isStored ? flow : (check.data ?? flow);
  useEffect(() => learn({ ports: answer.ports }), [learn, answer.ports]);

  const problems = useMemo((): Problem[] => {
    const own = mistakes.map(({ label, error, place }): Problem => {
      const node = nodeAt(graph, place)?.path ?? null;
      return {
        code: "mistake",
        severity: "error",
        node,
        port: label,
        cause: `“${label}” cannot be saved`,
        fix: error,
        place,
      };
    });
    if (fate && fate !== "changed")
      own.push({ code: fate, severity: "error", node: null, port: null, ...FATES[fate] });
    if (typed !== null) return [...own, ...answer.problems];
    if (graph.nodes.size === 0)
      return [...own, ...answer.problems.filter(({ code }) => code !== "empty-flow")];
    const stillThere = answer.problems.filter(
      ({ node }) => !node || graph.nodes.has(node.split("/")[0] ?? ""),
    );
    return [...own, ...mergeProblems(validateGraph(document, graph), stillThere)];
  }, [document, graph, answer, mistakes, typed, fate]);
  return {
    problems,
    checking: settled !== written || check.isFetching,
    failure: isStored ? null : check.error,
  };
}
