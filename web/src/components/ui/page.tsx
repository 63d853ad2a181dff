/** The frame of a list page. */

import type { ReactNode } from "react";
import { useTitle } from "@/lib/hooks";

interface PageProps {
  title: string;
  about: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, about, actions, children }: PageProps) {
  useTitle(title);
  return (
    <div className="page">
      <header className="page-head">
        <div>
          <h1>{title}</h1>
          <p>{about}</p>
        </div>
        <div className="row">{actions}</div>
      </header>
      {children}
    </div>
  );
}

export function ListTable({
  title,
  columns,
  children,
}: {
  title?: string;
  columns: string[];
  children: ReactNode;
}) {
  return (
    <>
      {title && <h2>{title}</h2>}
      <div className="card">
        <table className="list" aria-label={title}>
          <thead>
            <tr>
              {columns.map((column) => (
                <th key={column}>
                  {column === "Actions" ? <span className="visually-hidden">{column}</span> : column}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>{children}</tbody>
        </table>
      </div>
    </>
  );
}
