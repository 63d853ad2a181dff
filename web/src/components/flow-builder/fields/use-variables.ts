/** The variables in scope and the fields inside them, each with a glimpse of what it held in the last run. */

import { useQueries } from "@tanstack/react-query";
import { api } from "@/api/client";
import { asTable } from "@/components/ui/value-view";
import { plural } from "@/lib/format";
import { asText, getIn, isMapping } from "@/lib/json";
import { lookUp } from "../document/graph";
import { firstOutput } from "../document/ports";
import { isName, mentionsIn } from "../document/references";
import type { Graph } from "../document/types";
import { useEditor } from "../editor/editor-store";
import { useLastRun } from "../file/use-last-run";

const MOST_NODES_READ = 20;
const MOST_SHOWN = 150;
const DEEPEST = 3;

interface Variable {
  name: string;
  preview: string;
}

function withFields(name: string, value: unknown, depth = 0): Variable[] {
  const table = asTable(value);
  const items = table?.rows ?? (Array.isArray(value) ? value : undefined);
  const own = {
    name,
    preview: table ? plural(table.total, "row") : value === undefined ? "" : asText(value).slice(0, 80),
  };
  if (depth === DEEPEST) return [own];
  if (items)
    return isMapping(items[0]) ? [own, ...withFields(`${name}[0]`, items[0], depth + 1).slice(1)] : [own];
  const fields = Object.entries(isMapping(value) ? value : {}).flatMap(([key, inner]) =>
    withFields(isName(key) ? `${name}.${key}` : `${name}[${JSON.stringify(key)}]`, inner, depth + 1),
  );
  return [own, ...fields];
}

/** The node and port whose value a name has. A loop's item has the first of its list. */
function sourceOf(graph: Graph, selected: string | undefined, name: string) {
  const [head = "", port] = name.split(".");
  const owner = graph.nodes.get(selected ?? "");
  const meaning = lookUp(graph.nodes, owner?.container ? owner.path : (owner?.scope ?? ""), head);
  if (meaning && !meaning.variable) return { node: meaning.node, port, isItem: false };
  const loop = meaning?.node ?? owner;
  const [over] = head === (loop?.spec.as ?? "item") ? mentionsIn(loop?.spec.for_each, []) : [];
  const node = over?.exact ? lookUp(graph.nodes, loop?.scope ?? "", over.name)?.node : undefined;
  return node && { node, port: over?.port ?? firstOutput(node)?.id, isItem: true };
}

export function useVariables(names: string[], query: string): Variable[] {
  const { graph, selection } = useEditor((state) => state);
  const run = useLastRun();
  const holds = (name: string) => name.toLowerCase().includes(query.trim().toLowerCase());
  const sources = new Map(names.map((name) => [name, sourceOf(graph, selection.nodes[0], name)]));
  const nearestFirst = [...names.filter(holds), ...names].flatMap(
    (name) => sources.get(name)?.node.path ?? [],
  );
  const paths = [...new Set(nearestFirst)].filter((path) => run?.nodes[path]).slice(0, MOST_NODES_READ);
  const outputs = useQueries({
    queries: paths.map((node) => ({
      queryKey: ["run", run?.run_id, "first outputs", node],
      async queryFn() {
        const path = { run_id: run?.run_id ?? "" };
        const first = node.includes("/")
          ? (await api("get", "/runs/{run_id}/nodes", { path, query: { node, limit: 1 } })).items[0]
          : undefined;
        return (await api("get", "/runs/{run_id}/node", { path, query: { path: first?.path ?? node } }))
          .outputs;
      },
    })),
  });
  const held = (name: string) => {
    const source = sources.get(name);
    if (!source) return getIn({ params: run?.params }, name.split("."));
    const value = getIn(outputs[paths.indexOf(source.node.path)]?.data, [source.port ?? ""]);
    return source.isItem ? getIn(asTable(value)?.rows ?? value, [0]) : value;
  };
  return names
    .flatMap((name) => withFields(name, held(name)))
    .filter(({ name }) => holds(name))
    .slice(0, MOST_SHOWN);
}
