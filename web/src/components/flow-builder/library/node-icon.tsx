/** A node type's icon on a tile of its colour. Only the icons named here are bundled. */

import {
  Bell,
  Binary,
  Bot,
  Box,
  Boxes,
  Braces,
  Brain,
  Clock,
  Cloud,
  CloudDownload,
  CloudUpload,
  Code,
  Container,
  CopyMinus,
  Database,
  DatabaseZap,
  FileInput,
  FileOutput,
  FileText,
  Funnel,
  Globe,
  type LucideIcon,
  Mail,
  Merge,
  MessageSquare,
  Puzzle,
  RadioTower,
  Repeat,
  Route,
  ScatterChart,
  Scissors,
  ScrollText,
  Search,
  ShieldCheck,
  Sparkles,
  Split,
  SquareFunction,
  Table,
  Tags,
  Terminal,
  UserCheck,
  WandSparkles,
  Warehouse,
  Webhook,
  Workflow,
  Zap,
} from "lucide-react";
import type { CSSProperties } from "react";

const ICONS = new Map<string, LucideIcon>(
  Object.entries({
    Bell,
    Binary,
    Bot,
    Box,
    Boxes,
    Braces,
    Brain,
    Clock,
    Cloud,
    CloudDownload,
    CloudUpload,
    Code,
    Container,
    CopyMinus,
    Database,
    FileInput,
    FileOutput,
    FileText,
    Funnel,
    Globe,
    Mail,
    Merge,
    MessageSquare,
    Puzzle,
    RadioTower,
    DatabaseZap,
    Warehouse,
    ScatterChart,
    ScrollText,
    Repeat,
    Route,
    Scissors,
    Search,
    ShieldCheck,
    Sparkles,
    Split,
    SquareFunction,
    Table,
    Tags,
    Terminal,
    UserCheck,
    WandSparkles,
    Webhook,
    Workflow,
    Zap,
  }).map(([name, icon]) => [name.toLowerCase(), icon]),
);

const BY_CATEGORY = new Map<string, LucideIcon>([
  ["ingestion", Database],
  ["transform", WandSparkles],
  ["llm", Sparkles],
  ["vector_db", Boxes],
  ["notification", Bell],
  ["custom_code", Code],
  ["control_flow", Workflow],
]);

/** A colour is the node author's text, so nothing but a plain colour reaches a style. */
export function tint(color: string): CSSProperties {
  return { "--tint": CSS.supports("color", color) ? color : "var(--accent)" } as CSSProperties;
}

export function NodeIcon({
  of: { icon, category, color },
}: {
  of: { icon: string; category: string; color: string };
}) {
  const Icon = ICONS.get(icon.replaceAll("-", "").toLowerCase()) ?? BY_CATEGORY.get(category) ?? Puzzle;
  return (
    <span className="node-icon" style={tint(color)} aria-hidden>
      {/^\p{Extended_Pictographic}/u.test(icon) ? icon : <Icon />}
    </span>
  );
}
