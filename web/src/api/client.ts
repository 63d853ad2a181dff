/** One HTTP call to the server, typed by the OpenAPI document. */

import { formatJson, type Mapping, mapping, parseJson } from "@/lib/json";
import type { components, paths } from "./schema";

export type Schemas = components["schemas"];

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly details: string[] = [],
  ) {
    super(message);
  }
}

type Method = "get" | "post" | "put" | "delete";
type Route<M extends Method> = { [P in keyof paths]: paths[P][M] extends object ? P : never }[keyof paths];
type JsonOf<Response> = Response extends { content: { "application/json": infer Body } } ? Body : never;
type Answer<Operation> = Operation extends { responses: infer All }
  ? JsonOf<All[keyof All & (200 | 201 | 202)]>
  : never;

interface Address {
  path?: Record<string, string>;
  query?: Record<string, string | number | undefined>;
}

interface Options extends Address {
  body?: Mapping;
  yaml?: string;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

let organisation: string | undefined;

/** Every request names it, so a cookie that another tab has changed cannot carry this tab's data elsewhere. */
export function setOrganisation(org: string | undefined): void {
  organisation = org;
}

/** Relative to /ui/, so that the server may sit under a proxy's prefix. */
function urlOf(route: keyof paths, { path = {}, query = {} }: Address): string {
  const filled = route.replace(/\{(\w+)\}/g, (_, name: string) => encodeURIComponent(path[name] ?? ""));
  const url = new URL(`..${filled}`, window.location.href);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== "") url.searchParams.set(name, String(value));
  }
  return url.href;
}

/** For a link or an event stream, which can carry no header. */
export function apiUrl(route: keyof paths, { path, query }: Address = {}): string {
  return urlOf(route, { path, query: { ...query, org_id: organisation } });
}

const UNREACHABLE = "The server cannot be reached. Check that dagy serve is still running.";

function unreachable(): never {
  throw new ApiError(0, UNREACHABLE);
}

async function send(
  method: Method,
  route: keyof paths,
  { body, yaml, headers, signal, ...address }: Options,
) {
  const response = await fetch(urlOf(route, address), {
    method: method.toUpperCase(),
    headers: {
      "Content-Type": yaml === undefined ? "application/json" : "application/yaml",
      ...(organisation && route !== "/session" && { "X-Org-Id": organisation }),
      ...headers,
    },
    body: yaml ?? (body && formatJson(body)),
    cache: "no-store",
    signal,
  }).catch(unreachable);
  if (response.ok) return response;
  const content = await response.text().catch(unreachable);
  throw refusal(response, response.headers.get("Content-Type")?.includes("json") ? parseJson(content) : null);
}

export async function api<M extends Method, P extends Route<M>>(method: M, route: P, options: Options = {}) {
  const content = await (await send(method, route, options)).text().catch(unreachable);
  return (content === "" ? null : parseJson(content)) as Answer<paths[P][M]>;
}

/** A file that the server offers, as it is. */
export async function apiFile(route: Route<"get">, address: Address): Promise<Blob> {
  return (await send("get", route, address)).blob().catch(unreachable);
}

/** Advice on routes and headers is for programs. */
const FOR_PROGRAMS = /(?<=\. )[^.]*(?:\b(?:GET|PUT|POST|DELETE) \/|Authorization:|\/openapi\.json).*$/;

function refusal({ status }: Response, answer: unknown): ApiError {
  const { message, issues = [], problems = [] } = mapping(answer) as Partial<Schemas["ApiError"]>;
  // Without a message it is a proxy that answers.
  if (!message) return new ApiError(status, status > 501 ? UNREACHABLE : `The server answered ${status}.`);
  const details = [
    ...issues.flatMap(({ field, message: cause }) => (message.includes(cause) ? [] : `${field}: ${cause}`)),
    ...problems.flatMap((problem) => (message.includes(problem.cause.slice(1)) ? [] : problem.message)),
  ];
  return new ApiError(status, message.replace(FOR_PROGRAMS, "").trim(), details);
}

export function hasStatus(error: unknown, status: number): boolean {
  return error instanceof ApiError && error.status === status;
}
