/** A run's node records, however many: only the rows in view are drawn, and only their pages fetched. */

import { useQueries, useQuery } from "@tanstack/react-query";
import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useRef } from "react";
import type { Schemas } from "@/api/client";
import { ErrorNotice, Loading } from "@/components/ui/feedback";
import { PAGE_SIZE, type PageQuery, type Run, type ShownRecord, shownRecord } from "./run-queries";

const ROW_HEIGHT = 34;

interface RecordListProps<Record> {
  label: string;
  run: Run;
  pageQuery: (page: number) => PageQuery<Record>;
  selected?: string;
  onPick: (path: string) => void;
  children: (record: ShownRecord<Record>) => ReactNode;
}

export function RecordList<Record extends Schemas["NodeRecord"]>({
  label,
  run,
  pageQuery,
  selected,
  onPick,
  children,
}: RecordListProps<Record>) {
  const scroller = useRef<HTMLElement>(null);
  const first = useQuery(pageQuery(0));
  const virtualizer = useVirtualizer({
    count: first.data?.total ?? 0,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 8,
  });
  const rows = virtualizer.getVirtualItems();
  const pageOf = (index: number) => Math.floor(index / PAGE_SIZE);
  const numbers = [...new Set(rows.map((row) => pageOf(row.index)))];
  const pages = useQueries({ queries: numbers.map((page) => pageQuery(page)) });
  const error = [first, ...pages].find((page) => page.error && !page.data)?.error;
  return (
    <section className="records" ref={scroller} aria-label={label}>
      {first.isPending && <Loading />}
      {error && <ErrorNotice error={error} />}
      {first.data?.total === 0 && <p className="help lead">Nothing to list.</p>}
      <div style={{ height: virtualizer.getTotalSize() }}>
        {rows.map(({ index, start }) => {
          const record = pages[numbers.indexOf(pageOf(index))]?.data?.items[index % PAGE_SIZE];
          const style = { height: ROW_HEIGHT, transform: `translateY(${start}px)` };
          if (!record) return <div key={index} className="record skeleton" style={style} />;
          return (
            <button
              key={index}
              type="button"
              className="record"
              style={style}
              aria-current={record.path === selected}
              onClick={() => onPick(record.path)}
            >
              {children(shownRecord(record, run))}
            </button>
          );
        })}
      </div>
    </section>
  );
}
