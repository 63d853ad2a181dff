/** An open flow's problems: the designer's own at once, the server's shortly after. It also learns the ports. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useEffect, useMemo } from "react";
import { api, type Schemas } from "@/api/client";
import { useDebounced } from "@/lib/hooks";
import { formatJson } from "@/lib/json";
import type { FlowDocument } from "../document/types";
import { mergeProblems, validateGraph } from "../document/validation";
import { useEditor } from "./editor-store";

/** Positions change nothing that the server checks. */
function meaningOf({ ui: _, ...rest }: FlowDocument): string {
  return formatJson(rest);
}

export function useValidation(flow: Schemas["FlowDetails"]) {
  const { document, graph, readOnly, learn } = useEditor((state) => state);
  const settled = useDebounced(document, 400);
  const meaning = useMemo(() => meaningOf(settled), [settled]);
  const isStored = useMemo(
    () => readOnly || meaning === meaningOf(flow.document ?? {}),
    [readOnly, meaning, flow],
  );

  const check = useQuery({
    queryKey: ["validation", flow.name, flow.etag, meaning],
    queryFn: ({ signal }) =>
      api("post", "/flows/validate", { query: { flow: flow.name }, body: settled, signal }),
    enabled: !isStored,
    placeholderData: keepPreviousData,
    gcTime: 10_000,
  });
  const answer = isStored ? flow : (check.data ?? flow);
  useEffect(() => learn({ ports: answer.ports }), [learn, answer.ports]);

  const problems = useMemo(() => {
    if (graph.nodes.size === 0) return answer.problems.filter(({ severity }) => severity === "error");
    const stillThere = answer.problems.filter(
      ({ node }) => !node || graph.nodes.has(node.split("/")[0] ?? ""),
    );
    return mergeProblems(validateGraph(document, graph), stillThere);
  }, [document, graph, answer]);
  return {
    problems,
    checking: settled !== document || check.isFetching,
    failure: isStored ? null : check.error,
  };
}
