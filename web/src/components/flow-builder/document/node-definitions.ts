/** What the designer itself knows of node types: the universal Task, the categories, and new nodes' settings. */

import type { Mapping } from "@/lib/json";
import type { Catalogue, GraphNode, NodeDefinition } from "./types";

const connector = {
  data_types: ["any"],
  cardinality: "zero_or_many",
  required: false,
  position_hint: null,
  metadata: {},
} as const;

/** Stands in for the registry's entry when the registry cannot be reached, and for unknown types. */
export const TASK: NodeDefinition = {
  node_type: "task",
  label: "Task",
  description: "Runs your own Python or JavaScript.",
  category: "custom_code",
  icon: "code",
  color: "",
  version: "",
  author: "",
  official: true,
  tags: [],
  deprecated: false,
  enabled: true,
  builtin: true,
  import_path: null,
  open_inputs: true,
  shapes: {},
  created_at: null,
  updated_at: null,
  connectors: [
    { ...connector, data_types: ["any"], id: "input", name: "Input", description: "", direction: "inbound" },
    {
      ...connector,
      data_types: ["any"],
      id: "output",
      name: "Output",
      description: "",
      direction: "outbound",
    },
  ],
  config_schema: [
    {
      name: "language",
      label: "Language",
      type: "select",
      required: false,
      default: "python",
      description: "",
      options: [
        { label: "Python", value: "python" },
        { label: "JavaScript", value: "javascript" },
      ],
    },
    {
      name: "code",
      label: "Code",
      type: "code",
      required: false,
      default: null,
      description: "",
      options: [],
    },
    {
      name: "import_path",
      label: "Import path",
      type: "string",
      required: false,
      default: null,
      description: "A function as module:function, in place of the code.",
      options: [],
    },
  ],
};

/** In the library's order. */
export const CATEGORY_LABELS: Record<string, string> = {
  control_flow: "Control flow",
  ingestion: "Sources",
  transform: "Transform",
  llm: "Language models",
  vector_db: "Vector stores",
  notification: "Write and notify",
  custom_code: "Code",
  custom: "Custom",
};

/** FlowGram's node types come from an import, and are of no use by hand. */
function isOffered({ enabled, node_type }: NodeDefinition): boolean {
  return enabled && !node_type.startsWith("flowgram.");
}

/** The node types that hold every word: those named so first, then Task, then in the library's order. */
export function searchNodes(catalogue: Catalogue, query: string): NodeDefinition[] {
  const words = query.toLowerCase().split(/\s+/);
  const holdsAll = (...texts: string[]) =>
    words.every((word) => texts.join(" ").toLowerCase().includes(word));
  const categories = Object.keys(CATEGORY_LABELS);
  const rank = ({ node_type, label, category }: NodeDefinition) =>
    (holdsAll(node_type, label) ? 0 : 100) + (node_type === "task" ? -1 : categories.indexOf(category));
  return [...catalogue.values()]
    .filter(
      (entry) => isOffered(entry) && holdsAll(entry.node_type, entry.label, entry.description, ...entry.tags),
    )
    .sort((a, b) => rank(a) - rank(b) || a.label.localeCompare(b.label));
}

export const STARTER_CODE: Record<string, string> = {
  python: 'def main(inputs):\n    return inputs.get("input")\n',
  javascript: "function main(inputs) {\n  return inputs.input;\n}\n",
};

export function newNodeSpec(type: string): Mapping {
  if (type === "task") return { type, config: { language: "python", code: STARTER_CODE.python } };
  if (type === "branch") return { type, config: { cases: [{ when: "${{ true }}", port: "then" }] } };
  return { type };
}

export function codeFieldsOf({ definition }: Pick<GraphNode, "definition">): string[] {
  return (definition ?? TASK).config_schema
    .filter((field) => field.type === "code")
    .map((field) => field.name);
}

export const EXECUTORS = ["local", "process", "dask"];
