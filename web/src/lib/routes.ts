/** The addresses of the app's own pages. */

export function flowPage(name: string, node?: string | null): string {
  return `/flows/${encodeURIComponent(name)}${node ? `?${new URLSearchParams({ node })}` : ""}`;
}

export function runPage(runId: string, node?: string): string {
  return `/runs/${encodeURIComponent(runId)}${node ? `?${new URLSearchParams({ node })}` : ""}`;
}

export function runsPage(flow: string): string {
  return `/runs?${new URLSearchParams({ flow })}`;
}
