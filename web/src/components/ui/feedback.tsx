/** What a page shows in place of its content: loading, nothing yet, or a failure. */

import type { UseQueryResult } from "@tanstack/react-query";
import {
  CircleAlert,
  CloudOff,
  Info,
  LoaderCircle,
  type LucideIcon,
  SearchX,
  TriangleAlert,
} from "lucide-react";
import type { ReactNode } from "react";
import { ApiError, hasStatus } from "@/api/client";
import { Button } from "./button";
import { Prose } from "./prose";

export function Loading() {
  return (
    <div className="loading" role="status" aria-label="Loading">
      <LoaderCircle className="spin" />
    </div>
  );
}

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  children: ReactNode;
  actions?: ReactNode;
}

export function Empty({ icon: Icon, title, children, actions }: EmptyProps) {
  return (
    <div className="empty">
      <span className="empty-icon">
        <Icon />
      </span>
      <h2>{title}</h2>
      <p>{children}</p>
      {actions && <div className="row">{actions}</div>}
    </div>
  );
}

const NOTICE_ICONS = { info: Info, warning: TriangleAlert, error: CircleAlert };

interface NoticeProps {
  tone: keyof typeof NOTICE_ICONS;
  icon?: LucideIcon;
  children: ReactNode;
  actions?: ReactNode;
}

export function Notice({ tone, icon: Icon = NOTICE_ICONS[tone], children, actions }: NoticeProps) {
  return (
    <div className={`notice ${tone}`} role={tone === "error" ? "alert" : "note"}>
      <Icon />
      <div className="notice-text">{children}</div>
      {actions && <div className="row">{actions}</div>}
    </div>
  );
}

export function ErrorNotice({ error }: { error: Error }) {
  const details = error instanceof ApiError ? error.details : [];
  return (
    <Notice tone="error">
      <Prose>{error.message}</Prose>
      {details.length > 0 && (
        <ul>
          {details.map((line, index) => (
            <li key={index}>
              <Prose>{line}</Prose>
            </li>
          ))}
        </ul>
      )}
    </Notice>
  );
}

/** A query's content once it is there. It stays if a later refresh fails. */
export function Loaded<T>({
  query,
  children,
}: {
  query: UseQueryResult<T>;
  children: (data: T) => ReactNode;
}) {
  if (query.data !== undefined) return children(query.data);
  if (!query.error) return <Loading />;
  const missing = hasStatus(query.error, 404);
  return (
    <Empty
      icon={missing ? SearchX : CloudOff}
      title={missing ? "Not found" : "This could not be loaded"}
      actions={<Button onClick={() => query.refetch()}>Try again</Button>}
    >
      {query.error.message}
    </Empty>
  );
}
