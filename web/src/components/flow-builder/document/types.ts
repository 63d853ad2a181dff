/** The designer's model. The flow's document is the only truth; a Graph is a reading of it. */

import type { Schemas } from "@/api/client";
import type { Key, Mapping } from "@/lib/json";

export type FlowDocument = Mapping;
export type NodeDefinition = Schemas["NodeDefinition"];
export type ConfigField = NodeDefinition["config_schema"][number];
/** A setting, and for one that holds others, how. */
export type Shape = Schemas["Shape"];
export type Catalogue = ReadonlyMap<string, NodeDefinition>;
export type ServerPorts = Schemas["Validation"]["ports"];
export type Problem = Pick<Schemas["Problem"], "code" | "cause" | "fix" | "severity" | "node" | "port"> & {
  line?: number | null;
  /** The keys of the field, if the problem is with what was typed there. */
  place?: Key[];
};

export interface Point {
  x: number;
  y: number;
}

export interface Size {
  width: number;
  height: number;
}

export type Box = Point & Size;

/**
 * Inbound: `input`, `items` (the list in `for_each`), `order` (`after`) and, inside a container, `result`.
 * Outbound: `output` and, inside a container, `variable`.
 */
export type PortRole = "input" | "items" | "order" | "result" | "output" | "variable";

export interface Port {
  /** Unique within its node. */
  handle: string;
  role: PortRole;
  id: string;
  name: string;
  description: string;
  types: string[];
  required: boolean;
  many: boolean;
  /** All the values that it takes, if they are few. */
  choices: unknown[];
  hint: string | null;
  /** False if only the document's references speak of it. */
  declared: boolean;
}

export interface GraphNode {
  /** Its ids from the top down, such as `each/embed`. */
  path: string;
  id: string;
  /** The path of its container; empty at the top. */
  scope: string;
  /** Where it stands in the document. */
  keys: Key[];
  spec: Mapping;
  type: string;
  /** Missing when the type is not installed. */
  definition: NodeDefinition | undefined;
  container: "loop" | "subflow" | null;
  ports: Port[];
  openInputs: boolean;
}

/** One mention of a name. `keys` lead from its owner, a node or the flow, to the text that holds it. */
export interface Mention {
  keys: Key[];
  name: string;
  port: string | null;
  /** The text is this reference and nothing else. */
  exact: boolean;
  /** The name is looked up inside the owner, which is a container. */
  inside: boolean;
}

export interface Link {
  id: string;
  /** A typed edge, an `after` entry, or a mention within an expression or a setting. */
  kind: "data" | "order" | "reference";
  source: string;
  sourceHandle: string;
  target: string;
  targetHandle: string;
  /** From the target node to the text that makes the link. */
  keys: Key[];
  /** Whether the link can be removed without rewriting an expression. */
  removable: boolean;
}

export interface Graph {
  /** Containers come before what they hold. */
  nodes: Map<string, GraphNode>;
  links: Link[];
}

/** The port at which a drag began. */
export interface End {
  node: string;
  handle: string;
}

export interface Connection {
  source: string;
  sourceHandle: string;
  target: string;
  targetHandle: string;
}
