/** The page of one flow. */

import { useQuery } from "@tanstack/react-query";
import { useLocation, useParams, useSearchParams } from "react-router";
import { flowQuery } from "@/api/queries";
import { FlowBuilder } from "@/components/flow-builder/flow-builder";
import { useCatalogue } from "@/components/flow-builder/library/node-registry-client";
import { Loaded, Loading } from "@/components/ui/feedback";

export function FlowPage() {
  const { name = "" } = useParams();
  const [search] = useSearchParams();
  const { key } = useLocation();
  // Read once for each visit. From then on the designer follows the file.
  const flow = useQuery({
    ...flowQuery(name),
    queryKey: ["flow", name, key],
    staleTime: Number.POSITIVE_INFINITY,
  });
  const { settled } = useCatalogue();
  if (!settled) return <Loading />;
  return (
    <Loaded query={flow}>
      {(details) => <FlowBuilder key={`${name} ${key}`} opened={details} focus={search.get("node")} />}
    </Loaded>
  );
}
