/** The node types on offer: the registry's, kept for a minute, or Task alone if it cannot be reached. */

import { queryOptions, useQuery } from "@tanstack/react-query";
import { api } from "@/api/client";
import { TASK } from "../document/node-definitions";
import type { Catalogue, NodeDefinition } from "../document/types";

export function catalogueOf(definitions: readonly NodeDefinition[]): Catalogue {
  return new Map([TASK, ...definitions].map((definition) => [definition.node_type, definition]));
}

const TASK_ALONE = catalogueOf([]);

const registryQuery = queryOptions({
  queryKey: ["registry"],
  queryFn: async () => catalogueOf((await api("get", "/nodes/registry")).items),
  staleTime: 60_000,
  retryOnMount: false,
});

export function useCatalogue() {
  const { data, isFetched, refetch } = useQuery(registryQuery);
  return {
    catalogue: data ?? TASK_ALONE,
    settled: isFetched,
    unreachable: isFetched && !data,
    retry: refetch,
  };
}
