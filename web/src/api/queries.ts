/** The cache of what the server has said, and the queries that several pages share. */

import { MutationCache, QueryCache, QueryClient, queryOptions } from "@tanstack/react-query";
import { toast } from "sonner";
import { ApiError, api } from "./client";
import { checkSession, isSignedIn, useSession } from "./session";

declare module "@tanstack/react-query" {
  interface Register {
    mutationMeta: { showsError?: boolean };
  }
}

/** A failure may be the first sign that the server, or the session, is gone. */
function noticeFailure(error: Error) {
  if (error instanceof ApiError && [0, 401, 403, 502, 503, 504].includes(error.status)) void checkSession();
}

export const queryClient: QueryClient = new QueryClient({
  queryCache: new QueryCache({ onError: noticeFailure }),
  mutationCache: new MutationCache({
    onError(error, _variables, _result, mutation) {
      noticeFailure(error);
      if (!mutation.meta?.showsError) toast.error(error.message);
    },
  }),
  // The server is usually on this machine, so being offline says nothing about it.
  defaultOptions: { queries: { retry: false, networkMode: "always" }, mutations: { networkMode: "always" } },
});

// Whatever happened while the page was cut off is fetched once it is back.
useSession.subscribe((now, before) => {
  const wasCutOff = before.outage || (before.owner && !isSignedIn(before));
  if (wasCutOff && !now.outage && isSignedIn(now)) void queryClient.invalidateQueries();
});

export const flowsQuery = queryOptions({ queryKey: ["flows"], queryFn: () => api("get", "/flows") });

export const secretsQuery = queryOptions({ queryKey: ["secrets"], queryFn: () => api("get", "/secrets") });

export function approvalsQuery(limit: number) {
  return queryOptions({
    queryKey: ["approvals", limit],
    queryFn: () => api("get", "/approvals", { query: { limit } }),
  });
}

export function flowQuery(name: string) {
  return queryOptions({
    queryKey: ["flow", name],
    queryFn: () => api("get", "/flows/{name}/details", { path: { name } }),
    gcTime: 0,
  });
}
